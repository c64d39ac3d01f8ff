# Each alert has an entry in docs/runbook.md. The rules take one Prometheus job for one site; two of them name it crossfade.
groups:
  - name: crossfade
    rules:
      - alert: CrossfadeNoTracker
        expr: absent(crossfade_ready{job="crossfade"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No tracker is ready, so no event is stored or served.
          runbook: docs/runbook.md#crossfadenotracker

      - alert: CrossfadeTrackerDown
        expr: up{job="crossfade"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Tracker {{ $labels.instance }} cannot be scraped.
          runbook: docs/runbook.md#crossfadetrackerdown

      - alert: CrossfadeNotReady
        expr: crossfade_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Tracker {{ $labels.instance }} is not ready, so it neither stores nor reads.
          runbook: docs/runbook.md#crossfadenotready

      - alert: CrossfadeProblem
        expr: crossfade_problems > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Tracker {{ $labels.instance }} reports a problem.
          runbook: docs/runbook.md#crossfadeproblem

      - alert: CrossfadeWritesStalled
        expr: crossfade_write_stalled_seconds > 60
        labels: {severity: critical}
        annotations:
          summary: Events wait in tracker {{ $labels.instance }}, which has stored none for a minute.
          runbook: docs/runbook.md#crossfadewritesstalled

      - alert: CrossfadePartitionStalled
        expr: crossfade_kafka_partition_stalled_seconds > 300
        labels: {severity: critical}
        annotations:
          summary: Records wait in partition {{ $labels.partition }} of {{ $labels.topic }}, which has not moved for 5 minutes.
          runbook: docs/runbook.md#crossfadepartitionstalled

      - alert: CrossfadeKafkaLag
        expr: sum by (job) (crossfade_kafka_lag) > 100000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 100,000 records wait in Kafka.
          runbook: docs/runbook.md#crossfadekafkalag

      - alert: CrossfadeDeadLetters
        expr: sum by (job) (increase(crossfade_dead_letters_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Records that are not valid events went to the dead-letter topic.
          runbook: docs/runbook.md#crossfadedeadletters

      - alert: CrossfadeControlUnreadable
        expr: max by (job) (crossfade_control_readable) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No tracker can read the control state.
          runbook: docs/runbook.md#crossfadecontrolunreadable

      - alert: CrossfadeStoreFailing
        expr: max by (job, store) (crossfade_store_failing) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The store {{ $labels.store }} does not answer.
          runbook: docs/runbook.md#crossfadestorefailing

      - alert: CrossfadeStoreErrors
        expr: |
          sum by (job, store, op) (rate(crossfade_store_errors_total[5m]))
            / sum by (job, store, op) (rate(crossfade_store_duration_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of {{ $labels.op }}s fail on {{ $labels.store }}.
          runbook: docs/runbook.md#crossfadestoreerrors

      - alert: CrossfadeSlowReads
        expr: histogram_quantile(0.99, sum by (job, store, le) (rate(crossfade_store_duration_seconds_bucket{op="read"}[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Reads from {{ $labels.store }} take over 250 ms at p99.
          runbook: docs/runbook.md#crossfadeslowreads

      - alert: CrossfadeRequestsFail
        expr: |
          sum by (job) (rate(crossfade_http_requests_total{route=~"/v1/.*", code=~"5..|429"}[5m]))
            / sum by (job) (rate(crossfade_http_requests_total{route=~"/v1/.*"}[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of API requests fail.
          runbook: docs/runbook.md#crossfaderequestsfail

      - alert: CrossfadeDebt
        expr: max by (job) (crossfade_debt_events) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Cassandra has been owed events for 15 minutes.
          runbook: docs/runbook.md#crossfadedebt

      - alert: CrossfadeReadsWentBack
        expr: |
          max by (job) (crossfade_cassandra_read_percent) == 0
            and max by (job) (max_over_time(crossfade_cassandra_read_percent[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Reads went back from Cassandra to MySQL.
          runbook: docs/runbook.md#crossfadereadswentback

      - alert: CrossfadeShadowMismatch
        expr: sum by (job) (increase(crossfade_shadow_mismatches_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The stores gave different answers to a read.
          runbook: docs/runbook.md#crossfadeshadowmismatch

      - alert: CrossfadeStoresDiffer
        expr: max by (job, store) (crossfade_store_verdict{verdict="differs"}) == 1
        labels: {severity: critical}
        annotations:
          summary: A verification or a read found {{ $labels.store }} wrong.
          runbook: docs/runbook.md#crossfadestoresdiffer

      - alert: CrossfadeTablesUncovered
        expr: max by (job) (crossfade_old_tables_uncovered) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Cassandra may lack changes to old tables.
          runbook: docs/runbook.md#crossfadetablesuncovered

      - alert: CrossfadeFollowerBehind
        expr: max by (job, server, consumer) (crossfade_follower_troubled) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The follower of {{ $labels.server }} is behind or has stopped.
          runbook: docs/runbook.md#crossfadefollowerbehind

      - alert: CrossfadeFollowerGap
        expr: max by (job, server) (crossfade_follower_gaps) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The follower of {{ $labels.server }} may have missed changes.
          runbook: docs/runbook.md#crossfadefollowergap

      - alert: CrossfadeLogRunningOut
        expr: |
          min by (job, server, consumer) (crossfade_follower_log_left_seconds) < 6 * 3600
            and max by (job, server, consumer) (crossfade_follower_lag_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Within 6 hours, {{ $labels.server }} may remove binary log that its follower has not read.
          runbook: docs/runbook.md#crossfadelogrunningout

      - alert: CrossfadeJobStalled
        expr: max by (job, name) (changes(crossfade_job_rows_scanned[5m])) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.name }} is unfinished, and has not advanced for 20 minutes.
          runbook: docs/runbook.md#crossfadejobstalled

      - alert: CrossfadeErasureStuck
        expr: max by (job) (crossfade_erasure_stuck) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: An erasure does not advance, so a user's data is still stored.
          runbook: docs/runbook.md#crossfadeerasurestuck

      - alert: CrossfadeRollupsBehind
        expr: max by (job) (crossfade_rollup_recent_lag_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Rollups lag over 5 minutes behind the events.
          runbook: docs/runbook.md#crossfaderollupsbehind

      - alert: CrossfadeRollupKeyFaulty
        expr: max by (job, rollup) (crossfade_rollup_faulty_keys) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Keys of the rollup {{ $labels.rollup }} cannot be counted.
          runbook: docs/runbook.md#crossfaderollupkeyfaulty

      - alert: CrossfadeAlertsBehind
        expr: max by (job, rule) (crossfade_alerts_behind_seconds) > 600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The rule {{ $labels.rule }} is not being judged.
          runbook: docs/runbook.md#crossfadealertsbehind

      - alert: CrossfadeWebhookFails
        expr: sum by (job) (increase(crossfade_alert_webhook_failures_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Notices of alerts do not reach the webhook.
          runbook: docs/runbook.md#crossfadewebhookfails

      - alert: CrossfadePodNotServing
        expr: max by (job, pod) (crossfade_pod_serving) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The pod {{ $labels.pod }} does not serve.
          runbook: docs/runbook.md#crossfadepodnotserving

      - alert: CrossfadeReplicationDelay
        expr: max by (job, from, to) (crossfade_replication_delay_seconds) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Writes take over a second from {{ $labels.from }} to {{ $labels.to }}.
          runbook: docs/runbook.md#crossfadereplicationdelay
