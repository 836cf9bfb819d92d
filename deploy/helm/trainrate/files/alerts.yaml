# Compose and the chart both load this file. docs/monitoring.md explains the thresholds.
groups:
  - name: trainrate
    interval: 30s
    rules:
      # Results of the last day that have at least two peers.
      - record: device:trainrate_fleet_relative_ratio:recent
        expr: >-
          max by (name, node, device) (trainrate_fleet_relative_ratio)
          and on (name, node, device) trainrate_fleet_compared_results >= 3
          and on (name, node, device) trainrate_fleet_result_timestamp_seconds > time() - 86400

      # Healthy GPUs differ by 2%, and by up to 15% on a single workload.
      - alert: TrainrateSlowDevice
        expr: >-
          (
            quantile by (node, device) (0.5, device:trainrate_fleet_relative_ratio:recent) < 0.97
            and quantile by (node, device) (0.75, device:trainrate_fleet_relative_ratio:recent) < 1
            and count by (node, device) (device:trainrate_fleet_relative_ratio:recent) >= 3
          )
          or min by (node, device) (device:trainrate_fleet_relative_ratio:recent) < 0.8
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.device }} on {{ $labels.node }} runs at
            {{ $value | humanizePercentage }} of its peers' median
          description: Run `trainrate diagnose` on the results for the cause.

      # Set-up may compile for long, and a job at progress 1 may be evaluating.
      - alert: TrainrateRunStalled
        expr: >-
          max by (workload, node, device) (
            (
              trainrate_silence_seconds > 300
              and trainrate_silence_seconds > 5 * trainrate_window_seconds
              or trainrate_silence_seconds > 1800 unless trainrate_window_seconds
            )
            and trainrate_progress_ratio < 1
          )
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.workload }} on {{ $labels.node }} {{ $labels.device }} has reported nothing
            for {{ $value | humanizeDuration }}
          description: It holds its devices until its timeout. `trainrate cancel` frees them.

      - alert: TrainrateRunFailed
        expr: >-
          max by (name, node, device, cause) (trainrate_fleet_failure_timestamp_seconds)
          > time() - 3600
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.name }} failed on {{ $labels.node }} {{ $labels.device }}:
            {{ $labels.cause }}
          description: "`trainrate status` lists the runs, and with a run's id gives the message."
