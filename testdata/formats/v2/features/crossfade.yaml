indexes: [{name: campaign_id}]
rollups: [{name: clicks, index: campaign_id, tiers: [{step: 1h}, {step: 24h}]}]
caches: [{name: pages, ttl: 36500d, max_entries: 10}]
