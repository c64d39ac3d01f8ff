# Segment calls, one to a record. A {"batch": [...]} envelope must be unwrapped first.
events:
  fields:
    id: [messageId]
    user_id: [userId, anonymousId]
    time: [timestamp, originalTimestamp, receivedAt]
    type: [event, type] # a track call's event name; otherwise page, identify and so on
indexes:
  - {name: order, field: properties.order_id}
  - {name: campaign, field: context.campaign.name, bucket: 24h}
