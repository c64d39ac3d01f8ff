#!/bin/sh
# Produces two events to Kafka. The text before the | is the record's key, which stands in for a missing user_id.
set -eu
kcat -P -b "${BROKERS:-127.0.0.1:9092}" -t "${TOPIC:-events}" -K '|' -X acks=all <<'END'
u-7|{"id":"k-1","time":"2027-01-02T10:00:00Z","type":"click","campaign_id":17}
u-7|{"id":"k-2","event-time":1798884300,"type":"view"}
END
