# The config of `make demo`, for the servers of dev/servers.sh.
http: {listen: "127.0.0.1:8080"}
kafka:
  brokers: ${CROSSFADE_TEST_KAFKA:-127.0.0.1:21005}
mysql:
  servers:
    - {name: east, dsn: "root@tcp(127.0.0.1:${CROSSFADE_MYSQL1_PORT:-21001})/crossfade_demo"}
    - {name: west, dsn: "root@tcp(127.0.0.1:${CROSSFADE_MYSQL2_PORT:-21002})/crossfade_demo"}
cassandra:
  hosts: ${CROSSFADE_TEST_CASSANDRA:-127.0.0.1:21003}
  keyspace: crossfade_demo
  local_dc: datacenter1
  replication: {datacenter1: 1}
indexes:
  - {name: click_id}
  - {name: campaign_id, bucket: 24h}
rollups:
  - name: spend
    index: campaign_id
    value: cost
    type: click
    tiers: [{step: 10s, retention: 6h}, {step: 5m, retention: 2d}, {step: 24h}]
alerts:
  delay: 3s
  baselines:
    - {rollup: spend, stat: avg, step: 10s, window: 10m, tolerance: 5, fixed: [{key: "3", low: 0.3, high: 0.6}]}
  rules:
    - {name: costly-clicks, rollup: spend, stat: avg, step: 10s, above: 1}
caches:
  - {name: campaigns, ttl: 1m, max_entries: 50}
