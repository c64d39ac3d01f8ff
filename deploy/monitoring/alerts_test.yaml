# Run by `promtool test rules`. Each alert is silent just before it should fire.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: CrossfadeNoTracker
    interval: 1m
    input_series:
      - {series: 'crossfade_ready{job="crossfade", instance="a"}', values: 1x4 0x9}
    alert_rule_test:
      - {alertname: CrossfadeNoTracker, eval_time: 6m}
      - alertname: CrossfadeNoTracker
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No tracker is ready, so no event is stored or served.", runbook: "docs/runbook.md#crossfadenotracker"}

  - name: CrossfadeTrackerDown
    interval: 1m
    input_series:
      - {series: 'up{job="crossfade", instance="a"}', values: 1x4 0x9}
    alert_rule_test:
      - {alertname: CrossfadeTrackerDown, eval_time: 9m}
      - alertname: CrossfadeTrackerDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: crossfade, instance: a}
            exp_annotations: {summary: "Tracker a cannot be scraped.", runbook: "docs/runbook.md#crossfadetrackerdown"}

  - name: CrossfadeNotReady
    interval: 1m
    input_series:
      - {series: 'crossfade_ready{job="crossfade", instance="a"}', values: 1x4 0x9}
    alert_rule_test:
      - {alertname: CrossfadeNotReady, eval_time: 6m}
      - alertname: CrossfadeNotReady
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, job: crossfade, instance: a}
            exp_annotations: {summary: "Tracker a is not ready, so it neither stores nor reads.", runbook: "docs/runbook.md#crossfadenotready"}

  - name: CrossfadeProblem
    interval: 1m
    input_series:
      - {series: 'crossfade_problems{job="crossfade", instance="a"}', values: 0 1 1 0 1x9}
    alert_rule_test:
      - {alertname: CrossfadeProblem, eval_time: 8m}
      - alertname: CrossfadeProblem
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: crossfade, instance: a}
            exp_annotations: {summary: "Tracker a reports a problem.", runbook: "docs/runbook.md#crossfadeproblem"}

  - name: CrossfadeWritesStalled
    interval: 1m
    input_series:
      - {series: 'crossfade_write_stalled_seconds{job="crossfade", instance="a"}', values: 0 9 0 40 100}
    alert_rule_test:
      - {alertname: CrossfadeWritesStalled, eval_time: 3m}
      - alertname: CrossfadeWritesStalled
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: crossfade, instance: a}
            exp_annotations: {summary: "Events wait in tracker a, which has stored none for a minute.", runbook: "docs/runbook.md#crossfadewritesstalled"}

  - name: CrossfadePartitionStalled
    interval: 1m
    input_series:
      - {series: 'crossfade_kafka_partition_stalled_seconds{job="crossfade", instance="a", topic="events", partition="3"}', values: 0+60x9}
    alert_rule_test:
      - {alertname: CrossfadePartitionStalled, eval_time: 5m}
      - alertname: CrossfadePartitionStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: crossfade, instance: a, topic: events, partition: "3"}
            exp_annotations: {summary: "Records wait in partition 3 of events, which has not moved for 5 minutes.", runbook: "docs/runbook.md#crossfadepartitionstalled"}

  - name: CrossfadeKafkaLag
    interval: 1m
    input_series:
      - {series: 'crossfade_kafka_lag{job="crossfade", instance="a"}', values: 60000x20}
      - {series: 'crossfade_kafka_lag{job="crossfade", instance="b"}', values: 0 0 60000x18}
    alert_rule_test:
      - {alertname: CrossfadeKafkaLag, eval_time: 16m}
      - alertname: CrossfadeKafkaLag
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, job: crossfade}
            exp_annotations: {summary: "Over 100,000 records wait in Kafka.", runbook: "docs/runbook.md#crossfadekafkalag"}

  - name: CrossfadeDeadLetters
    interval: 1m
    input_series:
      - {series: 'crossfade_dead_letters_total{job="crossfade", instance="a"}', values: 4x19 5x5}
    alert_rule_test:
      - {alertname: CrossfadeDeadLetters, eval_time: 19m}
      - alertname: CrossfadeDeadLetters
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, job: crossfade}
            exp_annotations: {summary: "Records that are not valid events went to the dead-letter topic.", runbook: "docs/runbook.md#crossfadedeadletters"}

  - name: CrossfadeControlUnreadable
    interval: 1m
    input_series:
      - {series: 'crossfade_control_readable{job="crossfade", instance="a"}', values: 0x19}
      - {series: 'crossfade_control_readable{job="crossfade", instance="b"}', values: 1x9 0x9}
    alert_rule_test:
      - {alertname: CrossfadeControlUnreadable, eval_time: 14m}
      - alertname: CrossfadeControlUnreadable
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, job: crossfade}
            exp_annotations: {summary: "No tracker can read the control state.", runbook: "docs/runbook.md#crossfadecontrolunreadable"}

  - name: CrossfadeStoreFailing
    interval: 1m
    input_series:
      - {series: 'crossfade_store_failing{job="crossfade", instance="a", store="cassandra"}', values: 0x4 1x9}
    alert_rule_test:
      - {alertname: CrossfadeStoreFailing, eval_time: 6m}
      - alertname: CrossfadeStoreFailing
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, job: crossfade, store: cassandra}
            exp_annotations: {summary: "The store cassandra does not answer.", runbook: "docs/runbook.md#crossfadestorefailing"}

  - name: CrossfadeStoreErrors
    interval: 1m
    input_series:
      - {series: 'crossfade_store_duration_seconds_count{job="crossfade", instance="a", store="cassandra", op="write"}', values: 0+100x25}
      - {series: 'crossfade_store_errors_total{job="crossfade", instance="a", store="cassandra", op="write"}', values: 0+4x10 90+50x14}
    alert_rule_test:
      - {alertname: CrossfadeStoreErrors, eval_time: 14m}
      - alertname: CrossfadeStoreErrors
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: crossfade, store: cassandra, op: write}
            exp_annotations: {summary: "Over 5% of writes fail on cassandra.", runbook: "docs/runbook.md#crossfadestoreerrors"}

  - name: CrossfadeSlowReads
    interval: 1m
    input_series:
      - {series: 'crossfade_store_duration_seconds_bucket{job="crossfade", instance="a", store="cassandra", op="read", le="0.128"}', values: 0+100x12 1290+90x17}
      - {series: 'crossfade_store_duration_seconds_bucket{job="crossfade", instance="a", store="cassandra", op="read", le="1.024"}', values: 0+100x30}
      - {series: 'crossfade_store_duration_seconds_bucket{job="crossfade", instance="a", store="cassandra", op="read", le="+Inf"}', values: 0+100x30}
    alert_rule_test:
      - {alertname: CrossfadeSlowReads, eval_time: 20m}
      - alertname: CrossfadeSlowReads
        eval_time: 28m
        exp_alerts:
          - exp_labels: {severity: warning, job: crossfade, store: cassandra}
            exp_annotations: {summary: "Reads from cassandra take over 250 ms at p99.", runbook: "docs/runbook.md#crossfadeslowreads"}

  - name: CrossfadeRequestsFail
    interval: 1m
    input_series:
      - {series: 'crossfade_http_requests_total{job="crossfade", instance="a", route="/v1/events", code="202"}', values: 0+100x25}
      - {series: 'crossfade_http_requests_total{job="crossfade", instance="a", route="/v1/events", code="400"}', values: 0+100x25}
      - {series: 'crossfade_http_requests_total{job="crossfade", instance="a", route="/readyz", code="503"}', values: 0+100x25}
      - {series: 'crossfade_http_requests_total{job="crossfade", instance="a", route="/v1/events", code="503"}', values: 0x10 90+90x14}
    alert_rule_test:
      - {alertname: CrossfadeRequestsFail, eval_time: 14m}
      - alertname: CrossfadeRequestsFail
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: crossfade}
            exp_annotations: {summary: "Over 5% of API requests fail.", runbook: "docs/runbook.md#crossfaderequestsfail"}

  - name: CrossfadeDebt
    interval: 1m
    input_series:
      - {series: 'crossfade_debt_events{job="crossfade", instance="a"}', values: 9 9 0 40x20}
    alert_rule_test:
      - {alertname: CrossfadeDebt, eval_time: 17m}
      - alertname: CrossfadeDebt
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: warning, job: crossfade}
            exp_annotations: {summary: "Cassandra has been owed events for 15 minutes.", runbook: "docs/runbook.md#crossfadedebt"}

  - name: CrossfadeReadsWentBack
    interval: 1m
    input_series:
      - {series: 'crossfade_cassandra_read_percent{job="crossfade", instance="a"}', values: 0 0 10 50 10 0x5}
    alert_rule_test:
      - {alertname: CrossfadeReadsWentBack, eval_time: 4m}
      - alertname: CrossfadeReadsWentBack
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: crossfade}
            exp_annotations: {summary: "Reads went back from Cassandra to MySQL.", runbook: "docs/runbook.md#crossfadereadswentback"}

  - name: CrossfadeShadowMismatch
    interval: 1m
    input_series:
      - {series: 'crossfade_shadow_mismatches_total{job="crossfade", instance="a"}', values: 2x4 0x4 1x4}
    alert_rule_test:
      - {alertname: CrossfadeShadowMismatch, eval_time: 9m}
      - alertname: CrossfadeShadowMismatch
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: crossfade}
            exp_annotations: {summary: "The stores gave different answers to a read.", runbook: "docs/runbook.md#crossfadeshadowmismatch"}

  - name: CrossfadeStoresDiffer
    interval: 1m
    input_series:
      - {series: 'crossfade_store_verdict{job="crossfade", instance="a", store="cassandra", verdict="equal"}', values: 1x4 0x4}
      - {series: 'crossfade_store_verdict{job="crossfade", instance="a", store="cassandra", verdict="differs"}', values: 0x4 1x4}
    alert_rule_test:
      - {alertname: CrossfadeStoresDiffer, eval_time: 4m}
      - alertname: CrossfadeStoresDiffer
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: crossfade, store: cassandra}
            exp_annotations: {summary: "A verification or a read found cassandra wrong.", runbook: "docs/runbook.md#crossfadestoresdiffer"}

  - name: CrossfadeTablesUncovered
    interval: 1m
    input_series:
      - {series: 'crossfade_old_tables_uncovered{job="crossfade", instance="a"}', values: 0x4 1x9}
    alert_rule_test:
      - {alertname: CrossfadeTablesUncovered, eval_time: 6m}
      - alertname: CrossfadeTablesUncovered
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, job: crossfade}
            exp_annotations: {summary: "Cassandra may lack changes to old tables.", runbook: "docs/runbook.md#crossfadetablesuncovered"}

  - name: CrossfadeFollowerBehind
    interval: 1m
    input_series:
      - {series: 'crossfade_follower_troubled{job="crossfade", instance="a", server="east", consumer="cassandra"}', values: 1x3 0 1x9}
      - {series: 'crossfade_follower_troubled{job="crossfade", instance="a", server="west", consumer="cassandra"}', values: 0x14}
    alert_rule_test:
      - {alertname: CrossfadeFollowerBehind, eval_time: 9m}
      - alertname: CrossfadeFollowerBehind
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: crossfade, server: east, consumer: cassandra}
            exp_annotations: {summary: "The follower of east is behind or has stopped.", runbook: "docs/runbook.md#crossfadefollowerbehind"}

  - name: CrossfadeFollowerGap
    interval: 1m
    input_series:
      - {series: 'crossfade_follower_gaps{job="crossfade", instance="a", server="east", consumer="cassandra"}', values: 0x4 1x9}
    alert_rule_test:
      - {alertname: CrossfadeFollowerGap, eval_time: 6m}
      - alertname: CrossfadeFollowerGap
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, job: crossfade, server: east}
            exp_annotations: {summary: "The follower of east may have missed changes.", runbook: "docs/runbook.md#crossfadefollowergap"}

  - name: CrossfadeLogRunningOut
    interval: 1m
    input_series:
      - {series: 'crossfade_follower_log_left_seconds{job="crossfade", instance="a", server="east", consumer="cassandra"}', values: 21900-60x14}
      - {series: 'crossfade_follower_lag_seconds{job="crossfade", instance="a", server="east", consumer="cassandra"}', values: 600+60x14}
      # A short log is no cause for alarm while its follower keeps up.
      - {series: 'crossfade_follower_log_left_seconds{job="crossfade", instance="a", server="west", consumer="cassandra"}', values: 3599x14}
      - {series: 'crossfade_follower_lag_seconds{job="crossfade", instance="a", server="west", consumer="cassandra"}', values: 1x14}
    alert_rule_test:
      - {alertname: CrossfadeLogRunningOut, eval_time: 7m}
      - alertname: CrossfadeLogRunningOut
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: critical, job: crossfade, server: east, consumer: cassandra}
            exp_annotations: {summary: "Within 6 hours, east may remove binary log that its follower has not read.", runbook: "docs/runbook.md#crossfadelogrunningout"}

  - name: CrossfadeJobStalled
    interval: 1m
    input_series:
      - {series: 'crossfade_job_rows_scanned{job="crossfade", instance="a", name="backfill", stage="copy"}', values: 0+1000x20 20000x25}
    alert_rule_test:
      - {alertname: CrossfadeJobStalled, eval_time: 38m}
      - alertname: CrossfadeJobStalled
        eval_time: 42m
        exp_alerts:
          - exp_labels: {severity: warning, job: crossfade, name: backfill}
            exp_annotations: {summary: "The backfill is unfinished, and has not advanced for 20 minutes.", runbook: "docs/runbook.md#crossfadejobstalled"}

  - name: CrossfadeErasureStuck
    interval: 1m
    input_series:
      - {series: 'crossfade_erasure_stuck{job="crossfade", instance="a"}', values: 1x9 0 1x20}
    alert_rule_test:
      - {alertname: CrossfadeErasureStuck, eval_time: 20m}
      - alertname: CrossfadeErasureStuck
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: warning, job: crossfade}
            exp_annotations: {summary: "An erasure does not advance, so a user's data is still stored.", runbook: "docs/runbook.md#crossfadeerasurestuck"}

  - name: CrossfadeRollupsBehind
    interval: 1m
    input_series:
      - {series: 'crossfade_rollup_recent_lag_seconds{job="crossfade", instance="a"}', values: 0+60x20}
    alert_rule_test:
      - {alertname: CrossfadeRollupsBehind, eval_time: 15m}
      - alertname: CrossfadeRollupsBehind
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, job: crossfade}
            exp_annotations: {summary: "Rollups lag over 5 minutes behind the events.", runbook: "docs/runbook.md#crossfaderollupsbehind"}

  - name: CrossfadeRollupKeyFaulty
    interval: 1m
    input_series:
      - {series: 'crossfade_rollup_faulty_keys{job="crossfade", instance="a", rollup="spend"}', values: 1x4 0 1x19}
    alert_rule_test:
      - {alertname: CrossfadeRollupKeyFaulty, eval_time: 19m}
      - alertname: CrossfadeRollupKeyFaulty
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, job: crossfade, rollup: spend}
            exp_annotations: {summary: "Keys of the rollup spend cannot be counted.", runbook: "docs/runbook.md#crossfaderollupkeyfaulty"}

  - name: CrossfadeAlertsBehind
    interval: 1m
    input_series:
      - {series: 'crossfade_alerts_behind_seconds{job="crossfade", instance="a", rule="overspend"}', values: 0+60x25}
    alert_rule_test:
      - {alertname: CrossfadeAlertsBehind, eval_time: 20m}
      - alertname: CrossfadeAlertsBehind
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning, job: crossfade, rule: overspend}
            exp_annotations: {summary: "The rule overspend is not being judged.", runbook: "docs/runbook.md#crossfadealertsbehind"}

  - name: CrossfadeWebhookFails
    interval: 1m
    input_series:
      - {series: 'crossfade_alert_webhook_failures_total{job="crossfade", instance="a"}', values: 0 1x18 2+1x20}
    alert_rule_test:
      - {alertname: CrossfadeWebhookFails, eval_time: 30m}
      - alertname: CrossfadeWebhookFails
        eval_time: 37m
        exp_alerts:
          - exp_labels: {severity: warning, job: crossfade}
            exp_annotations: {summary: "Notices of alerts do not reach the webhook.", runbook: "docs/runbook.md#crossfadewebhookfails"}

  - name: CrossfadePodNotServing
    interval: 1m
    input_series:
      - {series: 'crossfade_pod_serving{job="crossfade", instance="a", pod="west"}', values: 1x4 0x9}
      - {series: 'crossfade_pod_serving{job="crossfade", instance="a", pod="east"}', values: 1x14}
    alert_rule_test:
      - {alertname: CrossfadePodNotServing, eval_time: 9m}
      - alertname: CrossfadePodNotServing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, job: crossfade, pod: west}
            exp_annotations: {summary: "The pod west does not serve.", runbook: "docs/runbook.md#crossfadepodnotserving"}

  - name: CrossfadeReplicationDelay
    interval: 1m
    input_series:
      - {series: 'crossfade_replication_delay_seconds{job="crossfade", instance="a", from="east", to="west"}', values: 0.01x4 3x15}
    alert_rule_test:
      - {alertname: CrossfadeReplicationDelay, eval_time: 14m}
      - alertname: CrossfadeReplicationDelay
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: crossfade, from: east, to: west}
            exp_annotations: {summary: "Writes take over a second from east to west.", runbook: "docs/runbook.md#crossfadereplicationdelay"}
