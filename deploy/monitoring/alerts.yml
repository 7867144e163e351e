# Each job is one cluster. docs/operations.md says what to do about each alert.
groups:
  - name: rowcall
    rules:
      - alert: RowcallClusterDown
        expr: |
          max by (job) (last_over_time(rowcall_ready[1h]))
          unless max by (job) (rowcall_ready) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No server of {{ $labels.job }} is ready."

      - alert: RowcallShardDown
        expr: max by (job, shard) (rowcall_ready_replicas) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.job }} has no ready server."

      - alert: RowcallReplicaLost
        expr: |
          0 < max by (job, shard) (rowcall_ready_replicas)
            < on (job) group_left max by (job) (max_over_time(rowcall_ready_replicas[1h]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.job }} has lost a replica."

      - alert: RowcallServerNotReady
        expr: rowcall_ready == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is running but not ready."

      - alert: RowcallErrors
        expr: |
          sum by (job, api) (rate(rowcall_requests_total{code=~"UNAVAILABLE|DEADLINE_EXCEEDED|INTERNAL|UNKNOWN|DATA_LOSS"}[5m]))
            / sum by (job, api) (rate(rowcall_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 1% of {{ $labels.api }} lookups fail through no fault of the caller."

      - alert: RowcallSlow
        expr: |
          histogram_quantile(0.99,
            sum by (job, api, le) (rate(rowcall_request_duration_seconds_bucket[5m]))) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 of {{ $labels.api }} lookups is over 50 ms."

      - alert: RowcallSheddingLoad
        expr: rate(rowcall_shed_requests_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is refusing lookups for overload."

      - alert: RowcallMissingIds
        expr: |
          sum by (job, model, table) (rate(rowcall_missing_ids_total[5m]))
            / sum by (job, model, table) (rate(rowcall_ids_total[5m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 20% of the ids asked of {{ $labels.model }}/{{ $labels.table }} are missing."

      - alert: RowcallVersionRefused
        expr: rowcall_refused_versions > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot load a new version of {{ $labels.model }}."

      - alert: RowcallVersionStale
        expr: time() - max by (job, model) (rowcall_version_published_timestamp_seconds) > 48 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The serving version of {{ $labels.model }} is over two days old."

      - alert: RowcallMemoryHigh
        expr: process_resident_memory_bytes / rowcall_memory_capacity_bytes > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses over 90% of its memory."

      - alert: RowcallCertificateExpiring
        expr: rowcall_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within a week."
