global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: prism
    honor_labels: true # `prism up` serves every service on one port, and labels them itself
    static_configs:
      - {targets: ["demo:9090"], labels: {service: supervisor}}
