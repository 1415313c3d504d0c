# Add these to prometheus.yml, with one target for each replica of the service.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: slurm-hetero
    scrape_interval: 15s
    # On a cluster with PrivateData, save the output of `slurm-hetero metrics-token` in this file, and add:
    # authorization: {credentials_file: /etc/prometheus/slurm-hetero.token}
    static_configs:
      - targets: ["head:9787"]
