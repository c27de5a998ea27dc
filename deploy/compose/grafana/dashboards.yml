apiVersion: 1
providers:
  - name: prism
    type: file
    options:
      path: /etc/grafana/dashboards
