# Finds the tools that development needs, and says how to get one that is missing.
# shellcheck shell=bash

fail() {
  echo "$*" >&2
  exit 1
}

need() {
  local tool
  local -A how=(
    [go]="install Go 1.26 or later"
    [cc]="the race detector needs a C compiler; on Debian or Ubuntu: apt-get install gcc libc6-dev"
    [git]="a release is built from a clone; on Debian or Ubuntu: apt-get install git"
    [curl]="the examples use it; on Debian or Ubuntu: apt-get install curl"
    [chromium]="the console is tested in it; on Debian: apt-get install chromium fonts-dejavu-core"
    [promtool]="it tests the alert rules, and comes with Prometheus; on Debian or Ubuntu: apt-get install prometheus"
    [systemd-analyze]="it checks the units; on Debian or Ubuntu: apt-get install systemd"
    [kcat]="the tests produce to Kafka with it; on Debian or Ubuntu: apt-get install kcat"
    [mariadb-install-db]="the tests read old tables on MariaDB too; on Debian or Ubuntu: apt-get install mariadb-server-core, which starts no service"
    [mvn]="Maven fetches Cassandra and Kafka; on Debian or Ubuntu: apt-get install maven"
    [micromamba]="it fetches MySQL. It is a single binary from the mamba project: put a release on PATH, or brew install micromamba"
  )
  for tool; do command -v "$tool" >/dev/null || fail "$tool is missing: ${how[$tool]}"; done
}

# java17 prints the path of the one Java version on which both Cassandra 5 and Kafka 4 run.
java17() {
  local java
  for java in "${JAVA_HOME:-}/bin/java" java /usr/lib/jvm/*17*/bin/java; do
    [[ $("$java" -version 2>&1) == *'version "17'* ]] && command -v "$java" && return
  done
  fail "Java 17 is missing: point JAVA_HOME at it, or on Debian or Ubuntu: apt-get install openjdk-17-jre-headless"
}
