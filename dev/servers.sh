#!/usr/bin/env bash
# Real MySQL, MariaDB, Cassandra and Kafka on loopback, without Docker. Needs Linux, Java 17, Maven, micromamba and mariadbd.
#
# Usage: dev/servers.sh COMMAND, where NAME is mysql1, mysql2, mysql57, mariadb, cassandra or kafka, and no NAME means all.
#
#   start [NAME...]          download what is missing, start the servers and wait until they answer
#   stop [NAME...]           shut down; the data stays
#   kill [NAME...]           end with SIGKILL; the data stays
#   pause|resume [NAME...]   freeze with SIGSTOP, and thaw
#   reset [NAME...]          end the servers and drop their data
#   env                      print the exports that point the tests at these servers
#   sql NAME [ARG...]        run the MySQL client
#   nodetool ARG...          run nodetool on the first Cassandra node, which must have been started with JMX
#   sstabledump KEYSPACE     print every SSTable that the first node has of a keyspace
#   run COMMAND...           run a command against fresh servers, then remove them; a server whose
#                            CROSSFADE_TEST_* variable is already set is not started
#
#   CROSSFADE_SERVERS_OFFSET   added to the ports, 21001 to 21010; sets that run at once differ by 10 or more
#   CROSSFADE_SERVERS_DATA     data and logs (default .servers/OFFSET; `run` always takes a temporary directory)
#   CROSSFADE_SERVERS_CACHE    downloads, which sets share (default ~/.cache/crossfade)
#   CROSSFADE_SERVERS_HEAP     a Cassandra node's heap (default 1G, or 512M with several)
#   CROSSFADE_SERVERS_NODES    1 (default) or 3: cassandra, cassandra2 and cassandra3 form a cluster on 127.0.0.1 to 3
#   CROSSFADE_SERVERS_PODS     2 or 3, in place of NODES: those nodes are the data centres east, west and north, and keep no hints
#   CROSSFADE_SERVERS_BROKERS  1 (default) or 3: kafka, kafka2 and kafka3 form a cluster on 127.0.0.1 to 3, which keeps three
#                              replicas and needs two in sync; start them in one command
#   CROSSFADE_SERVERS_JMX      1 gives the first Cassandra node JMX, on loopback
#   CROSSFADE_SERVERS_BENCH    1 for benchmarks: Cassandra has a periodic commit log, a 4G heap (1G with three nodes)
#                              and JMX on the first node; MySQL has a 1G buffer pool and redo log
#   CROSSFADE_SERVERS_DRILL    1 for the fault drill: MySQL holds only 96 MiB, and Cassandra, and Kafka on port 21009,
#                              announce 127.0.1.N in place of 127.0.0.N, where the drill puts its proxies
#   CROSSFADE_SERVERS_QUICK    1 for tests: the servers start sooner and use less CPU, and MySQL and Cassandra do not wait
#                              for the disk. Their data survives a kill, but not a crash of the machine
#   CROSSFADE_SERVERS_CERTS    a directory with ca.pem, server.pem and server.key: the servers then need TLS and
#                              accounts (see secured.sh), and MySQL 5.7 and MariaDB are left out
set -euo pipefail

dev=$(dirname "$(realpath "$0")")
# shellcheck source=dev/tools.sh
. "$dev/tools.sh"
# shellcheck source=dev/recipes.sh
. "$dev/recipes.sh"
# shellcheck source=dev/secured.sh
. "$dev/secured.sh"

offset=${CROSSFADE_SERVERS_OFFSET:-0}
[[ $offset =~ ^(0|[1-9][0-9]{0,4})$ && $offset -le 44000 ]] || fail "CROSSFADE_SERVERS_OFFSET must be a number from 0 to 44000"
data=$(realpath -m "${CROSSFADE_SERVERS_DATA:-$dev/../.servers/$offset}")
cache=$(realpath -m "${CROSSFADE_SERVERS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/crossfade}")
case ${CROSSFADE_SERVERS_NODES:-1} in
1) nodes=(cassandra) ;;
3) nodes=(cassandra cassandra2 cassandra3) ;;
*) fail "CROSSFADE_SERVERS_NODES must be 1 or 3" ;;
esac
case ${CROSSFADE_SERVERS_BROKERS:-1} in
1) brokers=(kafka) ;;
3) brokers=(kafka kafka2 kafka3) ;;
*) fail "CROSSFADE_SERVERS_BROKERS must be 1 or 3" ;;
esac
pods=${CROSSFADE_SERVERS_PODS:-}
[[ -z $pods || ($pods == [23] && ${#nodes[@]} == 1) ]] || fail "CROSSFADE_SERVERS_PODS must be 2 or 3, without CROSSFADE_SERVERS_NODES"
for ((n = 2; n <= ${pods:-0}; n++)); do nodes+=("cassandra$n"); done
bench=${CROSSFADE_SERVERS_BENCH:-} drill=${CROSSFADE_SERVERS_DRILL:-} quick=${CROSSFADE_SERVERS_QUICK:-} jmx=${CROSSFADE_SERVERS_JMX:-}
[[ $bench =~ ^1?$ && $drill =~ ^1?$ && $quick =~ ^1?$ && $jmx =~ ^1?$ ]] || fail "CROSSFADE_SERVERS_BENCH, _DRILL, _QUICK and _JMX must be 1 or empty"
[[ -z $bench || -z $quick ]] || fail "CROSSFADE_SERVERS_BENCH and CROSSFADE_SERVERS_QUICK exclude each other"
all=(mysql1 mysql2 mysql57 mariadb "${nodes[@]}" "${brokers[@]}")
certs=${CROSSFADE_SERVERS_CERTS:+$(realpath "$CROSSFADE_SERVERS_CERTS")}
[[ -z $certs || ${#brokers[@]} == 1 ]] || fail "CROSSFADE_SERVERS_CERTS works with one Kafka broker only"
[[ -z $certs ]] || all=(mysql1 mysql2 "${nodes[@]}" kafka)
declare -A port=(
  [mysql1]=$((21001 + offset)) [mysql2]=$((21002 + offset)) [mysql57]=$((21010 + offset))
  [cassandra]=$((21003 + offset)) [gossip]=$((21004 + offset))
  [kafka]=$((21005 + offset)) [controller]=$((21006 + offset))
  [mariadb]=$((21007 + offset)) [jmx]=$((21008 + offset)) [proxied]=$((21009 + offset))
  [cassandra2]=$((21003 + offset)) [cassandra3]=$((21003 + offset))
  [kafka2]=$((21005 + offset)) [kafka3]=$((21005 + offset))
)
declare -A variables=(
  [CROSSFADE_TEST_MYSQL]="root@tcp(127.0.0.1:${port[mysql1]})/,root@tcp(127.0.0.1:${port[mysql2]})/"
  [CROSSFADE_TEST_MYSQL57]="root@tcp(127.0.0.1:${port[mysql57]})/"
  [CROSSFADE_TEST_MARIADB]="root@tcp(127.0.0.1:${port[mariadb]})/"
  [CROSSFADE_TEST_CASSANDRA]=127.0.0.1:${port[cassandra]}
  [CROSSFADE_TEST_KAFKA]=127.0.0.1:${port[kafka]}
)

kind() { echo "${1%[1-3]}"; }

# host NAME [NET] prints a server's address in 127.0.NET.
host() { if [[ $1 =~ ^(cassandra|kafka)[23]$ ]]; then echo "127.0.${2:-0}.${1: -1}"; else echo "127.0.${2:-0}.1"; fi; }

for name in "${nodes[@]:1}"; do variables[CROSSFADE_TEST_CASSANDRA]+=",$(host "$name"):${port[$name]}"; done
for name in "${brokers[@]:1}"; do variables[CROSSFADE_TEST_KAFKA]+=",$(host "$name"):${port[$name]}"; done
[[ -z $bench ]] || variables[CROSSFADE_CASSANDRA_JMX_PORT]=${port[jmx]}

# identity PID prints a live process's id and start time, which tell it from a later process with the same id.
identity() {
  local stat
  stat=$(cat "/proc/$1/stat" 2>/dev/null) || return
  read -ra stat <<<"${stat##*) }"
  # A zombie with threads left still holds its ports and locks.
  [[ ${stat[0]} != Z || ${stat[17]} -gt 1 ]] && echo "$1 ${stat[19]}"
}

pid() { cut -d' ' -f1 "$data/$1/pid"; }

running() { [[ -s $data/$1/pid && $(identity "$(pid "$1")") == "$(<"$data/$1/pid")" ]]; }

signal() { if running "$2"; then kill "-$1" -- "-$(pid "$2")" 2>/dev/null || true; fi; }

launch() {
  running "$1" && return
  if (: <"/dev/tcp/$(host "$1")/${port[$1]}") 2>/dev/null; then
    fail "port ${port[$1]}, for $1, is taken. Set CROSSFADE_SERVERS_OFFSET=$((offset + 10)), or, to test on servers that are running: eval \"\$($0 env)\""
  fi
  mkdir -p "$data/$1"
  rm -f "$data/$1/data/mysql.sock.lock" # MySQL takes a killed server that is still a zombie for its holder
  CROSSFADE_SERVERS_DATA=$data setsid "$dev/servers.sh" serve "$1" </dev/null >>"$data/$1/log" 2>&1 &
  identity $! >"$data/$1/pid" || true
  disown
}

# answers NAME speaks the server's protocol, because each of them opens its port before it serves.
# All the answers hold a zero byte.
answers() (
  exec 3<>"/dev/tcp/$(host "$1")/${port[$1]}" || exit
  [[ -z $certs || $1 == mysql* ]] || exit 0 # the shell speaks no TLS, so clients retry their first login
  case $1 in
  cassandra*) printf '\x04\0\0\0\x05\0\0\0\0' >&3 ;;          # OPTIONS
  kafka*) printf '\0\0\0\x0a\0\x12\0\0\0\0\0\x01\0\0' >&3 ;; # ApiVersions
  esac
  read -r -d '' -t 5 <&3
) 2>/dev/null

# knows_peers NAME holds once a Cassandra node has met the others that run. Until then it would pass for a smaller cluster.
knows_peers() {
  local peer
  [[ $1 == cassandra* ]] || return 0
  for peer in "${nodes[@]}"; do
    [[ $peer == "$1" ]] || ! running "$peer" || grep -qF "/$(host "$peer"):${port[gossip]} is now UP" "$data/$1/log" || return
  done
}

await() {
  local deadline=$((SECONDS + 300))
  until answers "$1" && knows_peers "$1"; do
    if ! running "$1" || ((SECONDS > deadline)); then
      tail -n 20 "$data/$1/log" >&2
      fail "$1 did not start; the end of its log is above"
    fi
    sleep 0.2
  done
  echo "$1 answers on $(host "$1"):${port[$1]}" >&2
}

start() {
  local name
  for name; do "fetch_$(kind "$name")"; done
  for name; do launch "$name"; done
  for name; do await "$name"; done
}

# end SIGNAL NAME... returns when the servers are gone. One that takes over a minute is killed.
end() {
  local name deadline=$((SECONDS + 60))
  for name in "${@:2}"; do
    signal "$1" "$name"
    signal CONT "$name"
  done
  for name in "${@:2}"; do
    while running "$name"; do
      if [[ $1 == KILL ]] || ((SECONDS > deadline)); then signal KILL "$name"; fi
      sleep 0.1
    done
  done
}

reset() {
  local name
  end KILL "$@"
  for name; do rm -rf "${data:?}/$name"; done
}

run() {
  local name variable missing=()
  for name in "${all[@]}"; do
    variable=CROSSFADE_TEST_$(kind "${name^^}")
    [[ -n ${!variable:-} ]] || missing+=("$name")
  done
  for variable in "${!variables[@]}"; do export "$variable=${!variable:-${variables[$variable]}}"; done
  data=$(mktemp -d -t crossfade-servers.XXXXXX)
  trap 'trap "" INT TERM; reset "${all[@]}"; rmdir "$data"' EXIT
  start "${missing[@]}"
  # For dev/demo.yaml.
  CROSSFADE_MYSQL1_PORT=${port[mysql1]} CROSSFADE_MYSQL2_PORT=${port[mysql2]} "$@"
}

usage() { sed -n '2,/^set /s/^# \?//p' "$0" >&2 && exit 2; }

command=${1:-}
shift || usage
case $command in
start | stop | kill | pause | resume | reset | serve)
  (($#)) || set -- "${all[@]}"
  for name; do [[ $name =~ ^(mysql[12]|mysql57|mariadb)$ || " ${nodes[*]} ${brokers[*]} " == *" $name "* ]] || fail "no server is called $name; there are ${all[*]}"; done
  ;;&
start | reset) "$command" "$@" ;;
stop) end TERM "$@" ;;
kill) end KILL "$@" ;;
pause) for name; do signal STOP "$name"; done ;;
resume) for name; do signal CONT "$name"; done ;;
serve) "serve_$(kind "$1")" "$1" "$data/$1" ;; # what launch runs in the background
env) for variable in "${!variables[@]}"; do echo "export $variable='${variables[$variable]}'"; done ;;
sql) [[ ${1:-} =~ ^(mysql[12]|mysql57|mariadb)$ ]] || usage && exec "$(mysql_home)/bin/mysql" --no-defaults -h127.0.0.1 -P"${port[$1]}" -uroot "${@:2}" ;;
nodetool) cassandra_tool NodeTool -h 127.0.0.1 -p "${port[jmx]}" "$@" ;;
sstabledump) if (($# == 1)); then sstabledump "$1"; else usage; fi ;;
run) if (($#)); then run "$@"; else usage; fi ;;
*) usage ;;
esac
