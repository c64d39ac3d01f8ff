# As it stands, this is a tracker on one local file that only this machine can reach.
# /usr/share/doc/crossfade/docs/configuration.md lists every setting. Passwords and tokens go in /etc/crossfade/environment.
http:
  listen: 127.0.0.1:8080
embedded:
  path: /var/lib/crossfade/crossfade.db

# To use servers, replace the embedded section with these, and run `migrator init`.
# To follow tables of your own, the MySQL account needs REPLICATION SLAVE and REPLICATION CLIENT: see docs/security.md.
#kafka: {brokers: ["kafka-1:9092"], topics: [events]}
#mysql:
#  servers:
#    - {name: east, dsn: "crossfade:${MYSQL_PASSWORD}@tcp(mysql-east:3306)/tracking"}
#cassandra: {hosts: ["cassandra-1:9042"], keyspace: tracking}
