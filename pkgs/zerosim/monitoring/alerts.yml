# Prometheus alert rules for 0sim platforms. docs/monitoring.md describes the metrics.
groups:
  - name: zerosim
    rules:
      # The look back keeps it firing when the file, the exporter or the platform has gone.
      - alert: ZerosimMetricsStale
        expr: time() - last_over_time(node_textfile_mtime_seconds{file=~"(.*/)?zerosim[.]prom"}[1d]) > 120
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has stopped reporting"
          action: Check that the platform is up, then zerosim-monitor.service and the node exporter.

      - alert: ZerosimSwapMissing
        expr: zerosim_swap_bytes == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has no swap, so it cannot compress a target's memory"
          action: Read why in journalctl -u zerosim-swap, and restart that service.

      # Nothing resumes it but a user.
      - alert: ZerosimTargetPaused
        expr: zerosim_target_paused == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "The guard has paused target {{ $labels.target }} on {{ $labels.instance }}"
          action: "See what ran short in 0sim status. Make room, and run 0sim resume {{ $labels.target }}."

      - alert: ZerosimTargetHung
        expr: zerosim_target_hung == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Target {{ $labels.target }} on {{ $labels.instance }} gives no sign of life"
          action: "See where it is with 0sim stacks {{ $labels.target }}."

      # Before the guard, which pauses a target at 0.85 of the slots or of the disk.
      - alert: ZerosimSwapFilling
        expr: zerosim_swap_used_bytes / (zerosim_swap_bytes > 0) > 0.8
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its swap slots"
          action: Raise the size of swap, which is safe while targets run. At 85%, the guard pauses a target.

      - alert: ZerosimDiskFilling
        expr: zerosim_thin_fill_ratio > 0.8
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Thin swap's {{ $labels.part }} is {{ $value | humanizePercentage }} full on {{ $labels.instance }}"
          action: Stop a target, or enlarge the disk and restart zerosim-swap.service. At 85%, the guard pauses a target.

      # Before a run gives up, which it does with at most 5% free.
      - alert: ZerosimResultsFilling
        expr: 1 - zerosim_results_free_bytes / (zerosim_results_bytes > 0) > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The disk for results is {{ $value | humanizePercentage }} full on {{ $labels.instance }}"
          action: Delete old results and checkpoints in /var/lib/zerosim. A shutdown needs room there to save a target.

      - alert: ZerosimTargetNotRestored
        expr: zerosim_unused_checkpoints > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Target {{ $labels.target }} on {{ $labels.instance }} did not go on after a reboot"
          action: "Read why in journalctl -u zerosim-target@{{ $labels.target }}. Then use or delete its checkpoint."

      - alert: ZerosimMemoryShort
        expr: zerosim_platform_memory_used_bytes / zerosim_platform_memory_bytes > 0.95
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory"
          action: Stop a target, or restart one with a smaller window.

      # 256 pages are 1 MiB.
      - alert: ZerosimSpilling
        expr: rate(zerosim_spilled_pages_total[5m]) > 256
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.instance }} keeps spilling to disk, so its targets run slowly"
          action: If zswap's pool is at its limit, raise that or stop a target. If not, a target's data does not compress.

      - alert: ZerosimRestartPending
        expr: zerosim_target_restart_pending == 1
        for: 1h
        labels:
          severity: info
        annotations:
          summary: "Target {{ $labels.target }} on {{ $labels.instance }} runs with its old settings"
          action: "When its work can be lost, run systemctl restart zerosim-target@{{ $labels.target }}."
