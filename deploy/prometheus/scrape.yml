# Add these to prometheus.yml, with one target for each replica of the service.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: slurm-hetero
    scrape_interval: 15s
    static_configs:
      - targets: ["head:9787"]
