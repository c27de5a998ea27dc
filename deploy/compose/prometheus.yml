global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: prism
    static_configs:
      - {targets: ["ingest:9090"], labels: {service: ingest}}
      - {targets: ["refractor:9090"], labels: {service: refractor}}
      - {targets: ["writer:9090"], labels: {service: writer}}
      - {targets: ["history:9090"], labels: {service: history}}
      - {targets: ["reconciler:9090"], labels: {service: reconciler}}
      - {targets: ["notifier:9090"], labels: {service: notifier}}
      - {targets: ["api:9090"], labels: {service: api}}
