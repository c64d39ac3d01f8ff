# Snowplow's enriched events as JSON, the form that its analytics SDKs make of the tab-separated stream.
events:
  fields:
    id: [event_id]
    user_id: [domain_userid, network_userid, user_id] # put user_id first to follow logins and not browsers
    time: [derived_tstamp, collector_tstamp]
    type: [event_name, event]
indexes:
  - {name: session, field: domain_sessionid}
  - {name: campaign, field: mkt_campaign, bucket: 24h}
