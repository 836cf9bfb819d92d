# For `promtool test rules`. Time starts at 0.
rule_files: [../../deploy/helm/trainrate/files/alerts.yaml]
evaluation_interval: 30s

tests:
  - name: a device is slow on most workloads, or very slow on one
    interval: 1m
    input_series:
      - {series: 'trainrate_fleet_relative_ratio{name="a", node="slow", device="cuda:5"}', values: 0.95x9}
      - {series: 'trainrate_fleet_relative_ratio{name="b", node="slow", device="cuda:5"}', values: 0.96x9}
      - {series: 'trainrate_fleet_relative_ratio{name="c", node="slow", device="cuda:5"}', values: 0.99x9}
      - {series: 'trainrate_fleet_relative_ratio{name="a", node="healthy", device="cuda:0"}', values: 0.86x9}
      - {series: 'trainrate_fleet_relative_ratio{name="b", node="healthy", device="cuda:0"}', values: 0.99x9}
      - {series: 'trainrate_fleet_relative_ratio{name="c", node="healthy", device="cuda:0"}', values: 1.01x9}
      - {series: 'trainrate_fleet_relative_ratio{name="a", node="begun", device="cuda:0"}', values: 0.9x9}
      - {series: 'trainrate_fleet_relative_ratio{name="a", node="link", device="cuda:0"}', values: 0.5x9}
      - {series: 'trainrate_fleet_relative_ratio{name="a", node="pair", device="cuda:0"}', values: 0.5x9}
      - {series: 'trainrate_fleet_compared_results{name="a", node="slow", device="cuda:5"}', values: 8x9}
      - {series: 'trainrate_fleet_compared_results{name="b", node="slow", device="cuda:5"}', values: 8x9}
      - {series: 'trainrate_fleet_compared_results{name="c", node="slow", device="cuda:5"}', values: 8x9}
      - {series: 'trainrate_fleet_compared_results{name="a", node="healthy", device="cuda:0"}', values: 8x9}
      - {series: 'trainrate_fleet_compared_results{name="b", node="healthy", device="cuda:0"}', values: 8x9}
      - {series: 'trainrate_fleet_compared_results{name="c", node="healthy", device="cuda:0"}', values: 8x9}
      - {series: 'trainrate_fleet_compared_results{name="a", node="begun", device="cuda:0"}', values: 8x9}
      - {series: 'trainrate_fleet_compared_results{name="a", node="link", device="cuda:0"}', values: 8x9}
      - {series: 'trainrate_fleet_compared_results{name="a", node="pair", device="cuda:0"}', values: 2x9}
      - {series: 'trainrate_fleet_result_timestamp_seconds{name="a", node="slow", device="cuda:5"}', values: -86000x9}
      - {series: 'trainrate_fleet_result_timestamp_seconds{name="b", node="slow", device="cuda:5"}', values: -86000x9}
      - {series: 'trainrate_fleet_result_timestamp_seconds{name="c", node="slow", device="cuda:5"}', values: -86000x9}
      - {series: 'trainrate_fleet_result_timestamp_seconds{name="a", node="healthy", device="cuda:0"}', values: 0x9}
      - {series: 'trainrate_fleet_result_timestamp_seconds{name="b", node="healthy", device="cuda:0"}', values: 0x9}
      - {series: 'trainrate_fleet_result_timestamp_seconds{name="c", node="healthy", device="cuda:0"}', values: 0x9}
      - {series: 'trainrate_fleet_result_timestamp_seconds{name="a", node="begun", device="cuda:0"}', values: 0x9}
      - {series: 'trainrate_fleet_result_timestamp_seconds{name="a", node="link", device="cuda:0"}', values: 0x9}
      - {series: 'trainrate_fleet_result_timestamp_seconds{name="a", node="pair", device="cuda:0"}', values: 0x9}
    alert_rule_test:
      - {eval_time: 1m, alertname: TrainrateSlowDevice}
      - eval_time: 5m
        alertname: TrainrateSlowDevice
        exp_alerts:
          - exp_labels: {node: slow, device: "cuda:5", severity: warning}
            exp_annotations:
              summary: cuda:5 on slow runs at 96% of its peers' median
              description: &diagnose Run `trainrate diagnose` on the results for the cause.
          - &link
            exp_labels: {node: link, device: "cuda:0", severity: warning}
            exp_annotations:
              summary: cuda:0 on link runs at 50% of its peers' median
              description: *diagnose
      # By now the results of `slow` are a day old.
      - eval_time: 8m
        alertname: TrainrateSlowDevice
        exp_alerts: [*link]

  - name: a job stalls, unlike one that has long windows, sets up or evaluates
    interval: 1m
    input_series:
      - {series: 'trainrate_silence_seconds{workload="hung", node="n", device="cpu"}', values: 0+60x10 stale}
      - {series: 'trainrate_window_seconds{workload="hung", node="n", device="cpu"}', values: 1x10 stale}
      - {series: 'trainrate_progress_ratio{workload="hung", node="n", device="cpu"}', values: 0.4x10 stale}
      - {series: 'trainrate_silence_seconds{workload="long", node="n", device="cpu"}', values: 0+60x40}
      - {series: 'trainrate_window_seconds{workload="long", node="n", device="cpu"}', values: 900x40}
      - {series: 'trainrate_progress_ratio{workload="long", node="n", device="cpu"}', values: 0.4x40}
      - {series: 'trainrate_silence_seconds{workload="evaluates", node="n", device="cpu"}', values: 0+60x40}
      - {series: 'trainrate_window_seconds{workload="evaluates", node="n", device="cpu"}', values: 1x40}
      - {series: 'trainrate_progress_ratio{workload="evaluates", node="n", device="cpu"}', values: 1x40}
      - {series: 'trainrate_silence_seconds{workload="starts", node="n", device="cpu"}', values: 0+60x40}
      - {series: 'trainrate_progress_ratio{workload="starts", node="n", device="cpu"}', values: 0x40}
    alert_rule_test:
      - {eval_time: 4m, alertname: TrainrateRunStalled}
      - eval_time: 7m
        alertname: TrainrateRunStalled
        exp_alerts:
          - exp_labels: {workload: hung, node: "n", device: cpu, severity: warning}
            exp_annotations:
              summary: hung on n cpu has reported nothing for 7m 0s
              description: &cancel It holds its devices until its timeout. `trainrate cancel` frees them.
      - eval_time: 35m
        alertname: TrainrateRunStalled
        exp_alerts:
          - exp_labels: {workload: starts, node: "n", device: cpu, severity: warning}
            exp_annotations:
              summary: starts on n cpu has reported nothing for 35m 0s
              description: *cancel

  - name: a failure alerts for an hour, and not again after the coordinator restarts
    interval: 1m
    input_series:
      - series: trainrate_fleet_failure_timestamp_seconds{name="gpt", node="n", device="cuda:0", cause="timeout", instance="old"}
        values: _ _ 120x70 stale
      - series: trainrate_fleet_failure_timestamp_seconds{name="gpt", node="n", device="cuda:0", cause="timeout", instance="new"}
        values: _x75 120x10
    alert_rule_test:
      - {eval_time: 1m, alertname: TrainrateRunFailed}
      - eval_time: 3m
        alertname: TrainrateRunFailed
        exp_alerts:
          - exp_labels: {name: gpt, node: "n", device: "cuda:0", cause: timeout, severity: warning}
            exp_annotations:
              summary: "gpt failed on n cuda:0: timeout"
              description: "`trainrate status` lists the runs, and with a run's id gives the message."
      - {eval_time: 80m, alertname: TrainrateRunFailed}
