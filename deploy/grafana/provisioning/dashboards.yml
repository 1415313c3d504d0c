# /etc/grafana/provisioning/dashboards/slurm-hetero.yml
apiVersion: 1
providers:
  - name: slurm-hetero
    folder: slurm-hetero
    type: file
    options:
      path: /var/lib/grafana/dashboards/slurm-hetero
