# A tracker on MySQL, Cassandra and Kafka, with one node of each: for trying a migration, and not for data that matters.
name: crossfade

x-crossfade: &crossfade
  build: ../..
  environment:
    CROSSFADE_TOKEN: ${CROSSFADE_TOKEN:?set it to the output of openssl rand -hex 32}
    MYSQL_PASSWORD: ${MYSQL_PASSWORD:?set it to any password}
  volumes: ["./crossfade.yaml:/etc/crossfade/crossfade.yaml:ro"]
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]

x-patience: &patience {interval: 5s, timeout: 20s, retries: 60}

services:
  init:
    <<: *crossfade
    command: [migrator, init]
    depends_on:
      mysql: {condition: service_healthy}
      cassandra: {condition: service_healthy}
      kafka: {condition: service_healthy}

  tracker:
    <<: *crossfade
    command: [tracker, serve]
    ports: ["127.0.0.1:8080:8080"]
    restart: unless-stopped
    stop_grace_period: 45s
    depends_on:
      init: {condition: service_completed_successfully}
    healthcheck:
      <<: *patience
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/readyz"]

  mysql:
    image: mysql:8.4
    environment:
      MYSQL_RANDOM_ROOT_PASSWORD: "yes"
      MYSQL_DATABASE: tracking
      MYSQL_USER: crossfade
      MYSQL_PASSWORD: ${MYSQL_PASSWORD:?set it to any password}
    volumes: ["mysql:/var/lib/mysql"]
    healthcheck:
      <<: *patience
      test: [CMD, mysqladmin, ping, --host, 127.0.0.1] # by TCP, which is shut while the image sets the account up

  cassandra:
    image: cassandra:5.0
    environment: {MAX_HEAP_SIZE: 1G}
    volumes: ["cassandra:/var/lib/cassandra"]
    stop_grace_period: 1m
    healthcheck:
      <<: *patience
      test: [CMD, cqlsh, --execute, DESCRIBE KEYSPACES]

  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *patience
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:9092", --list]

volumes: {mysql: {}, cassandra: {}, kafka: {}}
