# Plain metrics: each record is a name, a time and a value.
events:
  fields: {user_id: [name]}
indexes:
  - {name: metric, field: user_id, bucket: 24h}
rollups:
  - name: metrics
    index: metric
    value: value
    tiers:
      - {step: 1m, retention: 7d}
      - {step: 1h}
      - {step: 24h}
