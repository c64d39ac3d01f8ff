# A tracker on one local file, with the index that curl.sh reads.
indexes:
  - {name: campaign_id, bucket: 24h}
