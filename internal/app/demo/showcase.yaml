# What `tracker demo --keep` adds to the defaults. Its steps are seconds long, so that there is something to watch.
indexes:
  - {name: click_id}
  - {name: campaign_id}
rollups:
  - name: spend
    index: campaign_id
    value: cost
    type: click
    tiers: [{step: 5s, retention: 6h}, {step: 5m, retention: 2d}, {step: 24h}]
alerts:
  delay: 3s
  baselines:
    - {rollup: spend, stat: avg, step: 5s, window: 10m, tolerance: 5, fixed: [{key: "3", low: 0.3, high: 0.6}]}
  rules:
    - {name: costly-clicks, rollup: spend, stat: avg, step: 5s, above: 1}
caches:
  - {name: campaigns, ttl: 1m, max_entries: 50}
