# For `promtool test rules`. In each test the job "bad" has the fault, and "good" comes close.
rule_files: [../../deploy/monitoring/alerts.yml]

tests:
  - interval: 1m
    input_series:
      - series: rowcall_ready{job="bad", instance="a"}
        values: 1x3 stale
      - series: rowcall_ready{job="good", instance="a"}
        values: 0x60
      - series: rowcall_ready{job="good", instance="b"}
        values: 1x60
    alert_rule_test:
      - alertname: RowcallClusterDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: "bad"}
            exp_annotations:
              summary: No server of bad is ready.

  - interval: 1m
    input_series:
      - series: rowcall_ready_replicas{job="bad", instance="a", shard="1"}
        values: 0x60
      - series: rowcall_ready_replicas{job="good", instance="a", shard="1"}
        values: 0x60
      - series: rowcall_ready_replicas{job="good", instance="b", shard="1"}
        values: 1x60
    alert_rule_test:
      - alertname: RowcallShardDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: "bad", shard: "1"}
            exp_annotations:
              summary: Shard 1 of bad has no ready server.

  - interval: 1m
    input_series:
      - series: rowcall_ready_replicas{job="bad", shard="0"}
        values: 2x60
      - series: rowcall_ready_replicas{job="bad", shard="1"}
        values: 1x60
      - series: rowcall_ready_replicas{job="good", shard="0"}
        values: 1x60
      - series: rowcall_ready_replicas{job="good", shard="1"}
        values: 1x60
    alert_rule_test:
      - alertname: RowcallReplicaLost
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: "bad", shard: "1"}
            exp_annotations:
              summary: Shard 1 of bad has lost a replica.

  # With one shard, there is no other to compare with.
  - interval: 1m
    input_series:
      - series: rowcall_ready_replicas{job="bad", shard="0"}
        values: 2x3 1x56
      - series: rowcall_ready_replicas{job="good", shard="0"}
        values: 2x3 1x12 2x44
    alert_rule_test:
      - alertname: RowcallReplicaLost
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: "bad", shard: "0"}
            exp_annotations:
              summary: Shard 0 of bad has lost a replica.

  - interval: 1m
    input_series:
      - series: rowcall_ready{job="bad", instance="a"}
        values: 0x60
      - series: rowcall_ready{job="good", instance="a"}
        values: 0x25 1x35
    alert_rule_test:
      - alertname: RowcallServerNotReady
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: "bad", instance: "a"}
            exp_annotations:
              summary: a is running but not ready.

  - interval: 1m
    input_series:
      - series: rowcall_requests_total{job="bad", api="public", code="OK"}
        values: 0+1000x60
      - series: rowcall_requests_total{job="bad", api="public", code="UNAVAILABLE"}
        values: 0+20x60
      - series: rowcall_requests_total{job="good", api="public", code="UNAVAILABLE"}
        values: 0+5x60
      - series: rowcall_requests_total{job="good", api="public", code="OUT_OF_RANGE"}
        values: 0+1000x60
    alert_rule_test:
      - alertname: RowcallErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, job: "bad", api: "public"}
            exp_annotations:
              summary: Over 1% of public lookups fail through no fault of the caller.

  - interval: 1m
    input_series:
      - series: rowcall_request_duration_seconds_bucket{job="bad", api="shard", le="0.05"}
        values: 0+950x60
      - series: rowcall_request_duration_seconds_bucket{job="bad", api="shard", le="0.1"}
        values: 0+1000x60
      - series: rowcall_request_duration_seconds_bucket{job="bad", api="shard", le="+Inf"}
        values: 0+1000x60
      - series: rowcall_request_duration_seconds_bucket{job="good", api="shard", le="0.05"}
        values: 0+995x60
      - series: rowcall_request_duration_seconds_bucket{job="good", api="shard", le="0.1"}
        values: 0+1000x60
      - series: rowcall_request_duration_seconds_bucket{job="good", api="shard", le="+Inf"}
        values: 0+1000x60
    alert_rule_test:
      - alertname: RowcallSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: "bad", api: "shard"}
            exp_annotations:
              summary: The p99 of shard lookups is over 50 ms.

  - interval: 1m
    input_series:
      - series: rowcall_shed_requests_total{job="bad", instance="a"}
        values: 0+5x60
      - series: rowcall_shed_requests_total{job="good", instance="a"}
        values: 0x5 900x55
    alert_rule_test:
      - alertname: RowcallSheddingLoad
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: "bad", instance: "a"}
            exp_annotations:
              summary: a is refusing lookups for overload.

  - interval: 1m
    input_series:
      - series: rowcall_ids_total{job="bad", model="m", table="t"}
        values: 0+100x60
      - series: rowcall_missing_ids_total{job="bad", model="m", table="t"}
        values: 0+30x60
      - series: rowcall_ids_total{job="good", model="m", table="t"}
        values: 0+100x60
      - series: rowcall_missing_ids_total{job="good", model="m", table="t"}
        values: 0+10x60
    alert_rule_test:
      - alertname: RowcallMissingIds
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: "bad", model: "m", table: "t"}
            exp_annotations:
              summary: Over 20% of the ids asked of m/t are missing.

  - interval: 1m
    input_series:
      - series: rowcall_refused_versions{job="bad", instance="a", model="m"}
        values: 1x60
      - series: rowcall_refused_versions{job="good", instance="a", model="m"}
        values: 0x7 1x53
    alert_rule_test:
      - alertname: RowcallVersionRefused
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: "bad", instance: "a", model: "m"}
            exp_annotations:
              summary: a cannot load a new version of m.

  - interval: 1m
    input_series:
      - series: rowcall_version_published_timestamp_seconds{job="bad", model="m"}
        values: -180000+0x60
      - series: rowcall_version_published_timestamp_seconds{job="good", model="m"}
        values: -160000+0x60
    alert_rule_test:
      - alertname: RowcallVersionStale
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: "bad", model: "m"}
            exp_annotations:
              summary: The serving version of m is over two days old.

  - interval: 1m
    input_series:
      - series: process_resident_memory_bytes{job="bad", instance="a"}
        values: 95x60
      - series: rowcall_memory_capacity_bytes{job="bad", instance="a"}
        values: 100x60
      - series: process_resident_memory_bytes{job="good", instance="a"}
        values: 85x60
      - series: rowcall_memory_capacity_bytes{job="good", instance="a"}
        values: 100x60
    alert_rule_test:
      - alertname: RowcallMemoryHigh
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: "bad", instance: "a"}
            exp_annotations:
              summary: a uses over 90% of its memory.

  - interval: 1m
    input_series:
      - series: rowcall_certificate_expiry_timestamp_seconds{job="bad", instance="a"}
        values: 500000x60
      - series: rowcall_certificate_expiry_timestamp_seconds{job="good", instance="a"}
        values: 700000x60
    alert_rule_test:
      - alertname: RowcallCertificateExpiring
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: "bad", instance: "a"}
            exp_annotations:
              summary: The certificate of a expires within a week.

  - interval: 1m
    input_series:
      - series: rowcall_disk_read_errors_total{job="bad", instance="a"}
        values: 0x5 1x55
      - series: rowcall_disk_read_errors_total{job="good", instance="a"}
        values: 0x60
    alert_rule_test:
      - alertname: RowcallDiskErrors
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: "bad", instance: "a"}
            exp_annotations:
              summary: a cannot read some rows from its disk.
