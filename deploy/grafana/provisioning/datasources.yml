# /etc/grafana/provisioning/datasources/slurm-hetero.yml, unless Grafana knows this Prometheus already.
apiVersion: 1
datasources:
  - name: slurm-hetero
    type: prometheus
    access: proxy
    url: http://localhost:9090
