# The config of compose.yaml.
http:
  listen: 0.0.0.0:8080
  tokens: {write: "${CROSSFADE_TOKEN}", read: "${CROSSFADE_TOKEN}", operate: "${CROSSFADE_TOKEN}"}
kafka: {brokers: ["kafka:9092"], topics: [events]}
mysql:
  servers:
    - {name: main, dsn: "crossfade:${MYSQL_PASSWORD}@tcp(mysql:3306)/tracking"}
cassandra: {hosts: ["cassandra:9042"], keyspace: tracking}
indexes:
  - {name: campaign_id, bucket: 24h}
