scrape_configs:
  - job_name: workers
    # Often enough to see a short run, and seldom enough not to disturb it.
    scrape_interval: 2s
    scrape_timeout: 2s
    dns_sd_configs:
      - {names: [workers], type: A, port: 9400, refresh_interval: 10s}
  - job_name: coordinator
    scrape_interval: 15s
    static_configs:
      - targets: ["coordinator:9400"]
