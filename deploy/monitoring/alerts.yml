# docs/guides/operations.md says what to do about each alert.
#
# A cluster is one Helm release in one namespace of one job, because the usual configuration for
# Kubernetes scrapes every pod as the same job. It has either name for the namespace's label.
# Elsewhere these labels are absent, and each job is one cluster.
groups:
  - name: rowcall
    rules:
      - alert: RowcallClusterDown
        expr: |
          max by (job, namespace, kubernetes_namespace, app_kubernetes_io_instance)
            (last_over_time(rowcall_ready[1h]))
          unless max by (job, namespace, kubernetes_namespace, app_kubernetes_io_instance)
            (rowcall_ready) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            No server of {{ $labels.job }}
            {{- with or $labels.namespace $labels.kubernetes_namespace }}/{{ . }}{{ end }}
            {{- with $labels.app_kubernetes_io_instance }}/{{ . }}{{ end }}
            is ready.

      - alert: RowcallShardDown
        expr: |
          max by (job, namespace, kubernetes_namespace, app_kubernetes_io_instance, shard)
            (rowcall_ready_replicas) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            Shard {{ $labels.shard }} of {{ $labels.job }}
            {{- with or $labels.namespace $labels.kubernetes_namespace }}/{{ . }}{{ end }}
            {{- with $labels.app_kubernetes_io_instance }}/{{ . }}{{ end }}
            has no ready server.

      - alert: RowcallReplicaLost
        expr: |
          0 < max by (job, namespace, kubernetes_namespace, app_kubernetes_io_instance, shard)
            (rowcall_ready_replicas)
            < on (job, namespace, kubernetes_namespace, app_kubernetes_io_instance) group_left
            max by (job, namespace, kubernetes_namespace, app_kubernetes_io_instance)
              (max_over_time(rowcall_ready_replicas[1h]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Shard {{ $labels.shard }} of {{ $labels.job }}
            {{- with or $labels.namespace $labels.kubernetes_namespace }}/{{ . }}{{ end }}
            {{- with $labels.app_kubernetes_io_instance }}/{{ . }}{{ end }}
            has lost a replica.

      - alert: RowcallServerNotReady
        expr: rowcall_ready == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is running but not ready."

      - alert: RowcallErrors
        expr: |
          sum by (job, namespace, kubernetes_namespace, app_kubernetes_io_instance, api)
            (rate(rowcall_requests_total{code=~"UNAVAILABLE|DEADLINE_EXCEEDED|INTERNAL|UNKNOWN|DATA_LOSS"}[5m]))
            / sum by (job, namespace, kubernetes_namespace, app_kubernetes_io_instance, api)
              (rate(rowcall_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 1% of {{ $labels.api }} lookups fail through no fault of the caller."

      - alert: RowcallSlow
        expr: |
          histogram_quantile(0.99,
            sum by (job, namespace, kubernetes_namespace, app_kubernetes_io_instance, api, le)
              (rate(rowcall_request_duration_seconds_bucket[5m]))) > 0.05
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
          sum by (job, namespace, kubernetes_namespace, app_kubernetes_io_instance, model, table)
            (rate(rowcall_missing_ids_total[5m]))
            / sum by (job, namespace, kubernetes_namespace, app_kubernetes_io_instance, model, table)
              (rate(rowcall_ids_total[5m])) > 0.2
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
        expr: |
          time() - max by (job, namespace, kubernetes_namespace, app_kubernetes_io_instance, model)
            (rowcall_version_published_timestamp_seconds) > 48 * 3600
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

      - alert: RowcallDiskErrors
        expr: increase(rowcall_disk_read_errors_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read some rows from its disk."

      - alert: RowcallCertificateExpiring
        expr: rowcall_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within a week."
