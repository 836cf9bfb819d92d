rule_files: [alerts.yaml]

scrape_configs:
  - job_name: workers
    # For idle workers, which must not disturb the one that measures. The coordinator shortens the
    # interval of those that it keeps busy.
    scrape_interval: 30s
    scrape_timeout: 2s
    http_sd_configs:
      - {url: "http://coordinator:9400/targets", refresh_interval: 2s}
    relabel_configs:
      # The coordinator knows their gRPC ports.
      - {source_labels: [__address__], regex: '(.+):\d+', replacement: "$1:9400", target_label: __address__}
  - job_name: coordinator
    scrape_interval: 15s
    static_configs:
      - targets: ["coordinator:9400"]
