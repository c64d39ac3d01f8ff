# How servers.sh fetches and configures each server. A serve function takes a name and a directory, and never returns.
# shellcheck shell=bash disable=SC2154 # servers.sh sets cache, port, nodes, brokers and the modes

mysql_version=8.4.2 mysql57_version=5.7.20 cassandra_version=5.0.9 kafka_version=4.3.2

# once DIRECTORY COMMAND... fills a directory of the cache, unless this or another set of servers already has.
once() (
  mkdir -p "$cache"
  exec 9>"$1.lock"
  flock 9
  [[ -e $1/.done ]] && exit
  echo "fetching ${1##*/}" >&2
  rm -rf "$1"
  "$2" "$1" "${@:3}" >&2
  touch "$1/.done"
)

# jars DIRECTORY GROUP:ARTIFACT:VERSION... downloads the artifacts and all that they need.
jars() {
  local coordinate group artifact version dependencies=""
  need mvn
  for coordinate in "${@:2}"; do
    IFS=: read -r group artifact version <<<"$coordinate"
    dependencies+="<dependency><groupId>$group</groupId><artifactId>$artifact</artifactId><version>$version</version></dependency>"
  done
  mkdir "$1"
  echo "<project><modelVersion>4.0.0</modelVersion><groupId>dev</groupId><artifactId>jars</artifactId><version>1</version>
    <packaging>pom</packaging><dependencies>$dependencies</dependencies></project>" >"$1/pom.xml"
  mvn -B -q -f "$1/pom.xml" dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory="$1"
}

conda_packages() {
  need micromamba
  micromamba create -y -q -p "$1" -c conda-forge "${@:2}"
}

mysql_home() { echo "$cache/mysql-$mysql_version"; }

fetch_mysql() { once "$(mysql_home)" conda_packages mysql-{server,client}=$mysql_version; }

fetch_mysql57() { once "$cache/mysql-$mysql57_version" conda_packages mysql=$mysql57_version; }

fetch_mariadb() { need mariadb-install-db my_print_defaults; } # conda-forge has no MariaDB server

fetch_cassandra() {
  java17 >/dev/null
  once "$cache/cassandra-$cassandra_version" jars org.apache.cassandra:cassandra-all:$cassandra_version
}

fetch_kafka() {
  java17 >/dev/null
  once "$cache/kafka-$kafka_version" jars org.apache.kafka:{kafka_2.13,kafka-tools}:$kafka_version org.slf4j:slf4j-simple:1.7.36
}

# Each commit still reaches the operating system, which is enough to survive a kill.
quick_mysql=(--innodb-flush-method=nosync --sync-binlog=0 --skip-innodb-doublewrite)

# own_options DIR prints the options that a test has left for its server's next start, one a line.
own_options() { cat "$1/options" 2>/dev/null || true; }

serve_mysql() {
  local name=$1 dir=$2 mysqld own
  mysqld=("$(mysql_home)/bin/mysqld" --no-defaults --user="$(id -un)" --tmpdir="$dir")
  [[ -z $drill ]] || mysqld+=(--innodb-file-per-table=OFF --innodb-data-file-path=ibdata1:96M)
  [[ -z $drill || $name != mysql2 ]] || mysqld+=(--gtid-mode=ON --enforce-gtid-consistency=ON)
  [[ -z $quick ]] || mysqld+=("${quick_mysql[@]}")
  if [[ ! -d $dir/data ]]; then
    rm -rf "$dir/new"
    "${mysqld[@]}" --datadir="$dir/new" --initialize-insecure
    mv "$dir/new" "$dir/data"
  fi
  [[ -z $certs ]] || mapfile -t -O "${#mysqld[@]}" mysqld < <(secured_mysql)
  if [[ -n $bench ]]; then mysqld+=(--innodb-buffer-pool-size=1G --innodb-redo-log-capacity=1G); else mysqld+=(--innodb-buffer-pool-size=256M); fi
  mapfile -t own < <(own_options "$dir")
  # The socket's path is relative to the data, as a full one may be too long for a socket.
  exec "${mysqld[@]}" --datadir="$dir/data" --socket=mysql.sock --bind-address=127.0.0.1 --port="${port[$name]}" --mysqlx=OFF \
    --server-id="${name#mysql}" --max-connections=1000 "${own[@]}"
}

serve_mysql57() {
  local dir=$2 home=$cache/mysql-$mysql57_version mysqld own
  # This build looks for its error messages in the wrong place.
  mysqld=("$home/bin/mysqld" --no-defaults --user="$(id -un)" --tmpdir="$dir" --lc-messages-dir="$home/share/mysql")
  [[ -z $quick ]] || mysqld+=("${quick_mysql[@]}")
  if [[ ! -d $dir/data ]]; then
    rm -rf "$dir/new"
    "${mysqld[@]}" --datadir="$dir/new" --initialize-insecure
    mv "$dir/new" "$dir/data"
  fi
  mapfile -t own < <(own_options "$dir")
  exec "${mysqld[@]}" --datadir="$dir/data" --socket=mysql.sock --bind-address=127.0.0.1 --port="${port[mysql57]}" \
    --server-id="${port[mysql57]}" --log-bin=binlog --max-connections=1000 "${own[@]}"
}

serve_mariadb() {
  # A server that starts removes the temporary tables in its tmpdir, even if they are another server's.
  local dir=$2 options=(--tmpdir="$2")
  [[ -z $quick ]] || options+=("${quick_mysql[@]}" --debug-no-sync)
  if [[ ! -d $dir/data ]]; then
    rm -rf "$dir/new"
    mariadb-install-db --no-defaults --datadir="$dir/new" --auth-root-authentication-method=normal --skip-test-db --skip-name-resolve --tmpdir="$dir"
    mv "$dir/new" "$dir/data"
  fi
  mapfile -t -O "${#options[@]}" options < <(own_options "$dir")
  PATH=$PATH:/usr/sbin exec mariadbd --no-defaults --user="$(id -un)" --datadir="$dir/data" --socket=mysql.sock --bind-address=127.0.0.1 \
    --port="${port[mariadb]}" --server-id="${port[mariadb]}" --log-bin=binlog --binlog-format=ROW --character-set-server=utf8mb4 \
    --max-connections=1000 "${options[@]}"
}

# cassandra_modules prints the options that let Cassandra into the JDK, one a line.
cassandra_modules() {
  local module
  for module in java.base/{jdk.internal.misc,java.lang.ref} java.sql/java.sql jdk.unsupported/sun.misc java.rmi/sun.rmi.{registry,server} \
    java.management/com.sun.jmx.remote.security java.management.rmi/com.sun.jmx.remote.internal.rmi; do
    echo "--add-exports=$module=ALL-UNNAMED"
  done
  for module in jdk.management/com.sun.management.internal java.base/{java.{io,nio,util,lang,lang.module,lang.reflect},sun.nio.ch} \
    java.base/jdk.internal.{loader,ref,reflect,math,module,util.jar}; do
    echo "--add-opens=$module=ALL-UNNAMED"
  done
}

# cassandra_tool CLASS ARG... stands in for Cassandra's scripts, which Maven does not have.
cassandra_tool() {
  local modules
  mapfile -t modules < <(cassandra_modules)
  "$(java17)" -cp "$cache/cassandra-$cassandra_version/*" "${modules[@]}" -Xmx256M -XX:TieredStopAtLevel=1 -XX:+UseSerialGC \
    -Dcassandra.config="file:$data/cassandra/cassandra.yaml" -Dcassandra.storagedir="$data/cassandra/data" \
    -Dcassandra-rackdc.properties="file:$data/cassandra/rackdc.properties" -Dlogback.configurationFile="$dev/quiet-logback.xml" \
    "org.apache.cassandra.tools.$1" "${@:2}"
}

sstabledump() {
  local file
  for file in "$data/cassandra/data/data/$1"/*/*-Data.db; do
    [[ -e $file ]] || fail "the keyspace $1 has no SSTable in $data/cassandra; check its name, and run \`$0 nodetool flush\`"
    printf '\n%s\n' "$file"
    cassandra_tool SSTableExport "$file"
  done
}

serve_cassandra() {
  local name=$1 dir=$2 lib=$cache/cassandra-$cassandra_version modules node seeds="" heap=1G options=()
  # Every node is a seed, so that they can start in any order.
  for node in "${nodes[@]}"; do seeds+="${seeds:+,}$(host "$node"):${port[gossip]}"; done
  if ((${#nodes[@]} > 1)); then heap=512M; fi
  if [[ -n $bench ]]; then
    heap=$((${#nodes[@]} > 1 ? 1 : 4))G
    options+=(-Xms"${CROSSFADE_SERVERS_HEAP:-$heap}")
  fi
  if [[ -n $jmx$bench && $name == cassandra ]]; then
    options+=(-Dcassandra.jmx.local.port="${port[jmx]}")
  elif [[ -n $quick ]]; then
    options+=(-Dorg.apache.cassandra.disable_mbean_registration=true)
  fi
  if [[ -n $quick ]]; then
    # In a life of minutes, the optimising compiler costs more CPU than it saves.
    options+=(-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Dcassandra.skip_sync=true)
  else
    options+=(-XX:+UseParallelGC)
  fi
  mapfile -t modules < <(cassandra_modules)
  cd "$dir" || exit
  mkdir -p triggers
  local -A centres=([cassandra]=east [cassandra2]=west [cassandra3]=north)
  [[ -n $pods ]] || centres[$name]=datacenter1
  printf 'dc=%s\nrack=rack1\n' "${centres[$name]}" >rackdc.properties
  cat >logback.xml <<XML
<configuration><appender name="out" class="ch.qos.logback.core.ConsoleAppender">
<encoder><pattern>%level %date %logger{0} %msg%n</pattern></encoder></appender>
<root level="INFO"><appender-ref ref="out"/></root></configuration>
XML
  cat >cassandra.yaml <<YAML
cluster_name: crossfade
num_tokens: 16
partitioner: org.apache.cassandra.dht.Murmur3Partitioner
endpoint_snitch: GossipingPropertyFileSnitch
seed_provider: [{class_name: org.apache.cassandra.locator.SimpleSeedProvider, parameters: [{seeds: "$seeds"}]}]
auto_bootstrap: false
auto_snapshot: false
listen_address: $(host "$name")
rpc_address: $(host "$name")
storage_port: ${port[gossip]}
native_transport_port: ${port[cassandra]}
YAML
  if [[ -n $bench ]]; then
    printf '%s\n' 'commitlog_sync: periodic' 'commitlog_sync_period: 10000ms' \
      'memtable: {configurations: {skiplist: {class_name: SkipListMemtable}, trie: {class_name: TrieMemtable}, default: {inherits: skiplist}}}'
  else
    echo 'commitlog_sync: batch' # a lone node has no replica to keep an acknowledged write through a kill
  fi >>cassandra.yaml
  [[ -z $pods ]] || echo 'hinted_handoff_enabled: false' >>cassandra.yaml # they would hide a catch-up that does nothing
  [[ -z $drill ]] || echo "broadcast_rpc_address: $(host "$name" 1)" >>cassandra.yaml
  [[ -z $certs ]] || secured_cassandra >>cassandra.yaml
  exec "$(java17)" -cp "$lib/*" "${modules[@]}" "${options[@]}" -Xmx"${CROSSFADE_SERVERS_HEAP:-$heap}" -javaagent:"$lib/jamm-0.4.0.jar" \
    -Djdk.attach.allowAttachSelf=true -Dio.netty.tryReflectionSetAccessible=true -Dlogback.configurationFile=logback.xml \
    -Dcassandra-foreground=yes -Dcassandra.storagedir="$dir/data" -Dcassandra.triggers_dir=triggers \
    -Dcassandra.config=file:cassandra.yaml -Dcassandra-rackdc.properties=file:rackdc.properties \
    -Dcassandra.superuser_setup_delay_ms=0 -Dcassandra.auth_bcrypt_gensalt_log2_rounds=4 \
    -Dcassandra.skip_wait_for_gossip_to_settle=0 -Dcassandra.ring_delay_ms=1000 org.apache.cassandra.service.CassandraDaemon
}

serve_kafka() {
  local name=$1 dir=$2 address broker id=0 n=0 voters="" java options=(-Xmx512M)
  address=$(host "$name")
  for broker in "${brokers[@]}"; do
    n=$((n + 1))
    voters+="${voters:+,}$n@$(host "$broker"):${port[controller]}"
    [[ $broker != "$name" ]] || id=$n
  done
  # Without the optimising compiler, a broker starts in less CPU time.
  if ((${#brokers[@]} > 1)); then options=(-Xmx256M -XX:TieredStopAtLevel=1); fi
  [[ -z $quick ]] || options+=(-XX:TieredStopAtLevel=1)
  java=("$(java17)" -cp "$cache/kafka-$kafka_version/*" "${options[@]}" -XX:+UseSerialGC -Dorg.slf4j.simpleLogger.defaultLogLevel=warn)
  cd "$dir" || exit
  cat >server.properties <<PROPERTIES
process.roles=broker,controller
node.id=$id
controller.quorum.voters=$voters
listeners=PLAINTEXT://$address:${port[kafka]},CONTROLLER://$address:${port[controller]}
controller.listener.names=CONTROLLER
log.dirs=data
auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
offsets.topic.num.partitions=1
offsets.topic.replication.factor=${#brokers[@]}
transaction.state.log.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
PROPERTIES
  # A dead broker loses its partitions after 4 s, in place of 9. The cleaner's buffer would take half of the heap.
  ((${#brokers[@]} == 1)) || cat >>server.properties <<PROPERTIES
default.replication.factor=3
min.insync.replicas=2
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=4000
log.cleaner.dedupe.buffer.size=8388608
PROPERTIES
  [[ -z $drill ]] || cat >>server.properties <<PROPERTIES
listeners=PLAINTEXT://$address:${port[kafka]},PROXIED://$address:${port[proxied]},CONTROLLER://$address:${port[controller]}
advertised.listeners=PLAINTEXT://$address:${port[kafka]},PROXIED://$(host "$name" 1):${port[proxied]}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,PROXIED:PLAINTEXT,CONTROLLER:PLAINTEXT
PROPERTIES
  [[ -z $certs ]] || secured_kafka >>server.properties
  [[ -e data/meta.properties ]] || "${java[@]}" kafka.tools.StorageTool format -t Y3Jvc3NmYWRlLWRldi0wMQ -c server.properties
  exec "${java[@]}" kafka.Kafka server.properties
}
