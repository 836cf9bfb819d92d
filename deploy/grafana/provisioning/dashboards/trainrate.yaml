apiVersion: 1
providers:
  - name: trainrate
    type: file
    options: {path: /etc/grafana/dashboards}
