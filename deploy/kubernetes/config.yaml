# Put your servers here. The variables come from the secret crossfade, which docs/install.md creates.
# To follow tables of your own, the MySQL account needs REPLICATION SLAVE and REPLICATION CLIENT: see docs/security.md.
apiVersion: v1
kind: ConfigMap
metadata: {name: crossfade}
data:
  crossfade.yaml: |
    http:
      listen: 0.0.0.0:8080
      tokens: {write: "${WRITE_TOKEN}", read: "${READ_TOKEN}", operate: "${OPERATE_TOKEN}"}
    kafka: {brokers: ["kafka:9092"], topics: [events]}
    mysql:
      servers:
        - {name: main, dsn: "crossfade:${MYSQL_PASSWORD}@tcp(mysql:3306)/tracking"}
    cassandra: {hosts: ["cassandra:9042"], keyspace: tracking}
    indexes:
      - {name: campaign_id, bucket: 24h}
