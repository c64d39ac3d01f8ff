# What CROSSFADE_SERVERS_CERTS adds to the recipes: every server insists on TLS and checks its clients' rights.
# The administrators are root on MySQL (no password), cassandra on Cassandra and admin on Kafka (the name is the password).
# shellcheck shell=bash disable=SC2154 # servers.sh sets certs and port

secured_mysql() {
  printf '%s\n' --require-secure-transport=ON --ssl-ca="$certs/ca.pem" --ssl-cert="$certs/server.pem" --ssl-key="$certs/server.key"
}

secured_cassandra() {
  cat "$certs"/server.{key,pem} >keystore.pem
  cat <<YAML
authenticator: PasswordAuthenticator
authorizer: CassandraAuthorizer
permissions_validity: 0ms # a grant counts at once
client_encryption_options:
  enabled: true
  optional: false
  require_client_auth: true
  ssl_context_factory: {class_name: org.apache.cassandra.security.PEMBasedSslContextFactory}
  keystore: keystore.pem
  truststore: "$certs/ca.pem"
YAML
}

# Of two lines with the same key, the later one counts.
secured_kafka() {
  local listener=listener.name.sasl_ssl module=org.apache.kafka.common.security
  cat "$certs"/server.{key,pem} >keystore.pem
  cat <<PROPERTIES
listeners=SASL_SSL://127.0.0.1:${port[kafka]},CONTROLLER://127.0.0.1:${port[controller]}
listener.security.protocol.map=SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
inter.broker.listener.name=SASL_SSL
ssl.keystore.type=PEM
ssl.keystore.location=keystore.pem
ssl.truststore.type=PEM
ssl.truststore.location=$certs/ca.pem
$listener.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
sasl.mechanism.inter.broker.protocol=PLAIN
$listener.plain.sasl.jaas.config=$module.plain.PlainLoginModule required username="admin" password="admin" user_admin="admin";
$listener.scram-sha-256.sasl.jaas.config=$module.scram.ScramLoginModule required;
$listener.scram-sha-512.sasl.jaas.config=$module.scram.ScramLoginModule required;
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
# ANONYMOUS is the broker itself, on the controller's port.
super.users=User:admin;User:ANONYMOUS
PROPERTIES
}
