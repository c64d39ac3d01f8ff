# Finds the tools that development needs, and says how to get those that are missing.
# shellcheck shell=bash

# The Debian package of each program or file that .ci/run and the targets of the Makefile use.
declare -A debian_package=(
  [make]=make
  [git]=git
  [cc]=gcc # for the race detector
  [curl]=curl
  [kcat]=kcat
  [java17]=openjdk-17-jre-headless
  [mvn]=maven # fetches Cassandra and Kafka
  [mariadb-install-db]=mariadb-server-core
  [my_print_defaults]=mariadb-client-core # mariadb-install-db calls it
  [promtool]=prometheus
  [systemd-analyze]=systemd
  [chromium]=chromium
  [/usr/include/stdio.h]=libc6-dev
  [/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf]=fonts-dejavu-core
  [/etc/ssl/certs/ca-certificates.crt]=ca-certificates
  [/etc/services]=netbase # also writes /etc/hosts, without which localhost has no address
)

# What Debian 12 does not have.
declare -A other_source=(
  [go]="install Go 1.26 or later"
  [micromamba]="put micromamba, a single binary from the mamba project, on PATH"
)

fail() {
  echo "$*" >&2
  exit 1
}

have() {
  case $1 in
  java17) (java17) &>/dev/null ;;
  /*) [[ -e $1 || ! -e /etc/debian_version ]] ;; # other systems keep these files elsewhere
  *) command -v "$1" >/dev/null ;;
  esac
}

# need TOOL... fails with one line that names all that is missing, and how to get it.
need() {
  local tool packages=() steps=() line
  for tool; do
    have "$tool" && continue
    if [[ -v debian_package[$tool] ]]; then packages+=("${debian_package[$tool]}"); else steps+=("${other_source[$tool]}"); fi
  done
  ((${#packages[@]} == 0)) || steps=("run \`sudo dev/deps.sh\`, which installs these Debian packages: ${packages[*]}" "${steps[@]}")
  ((${#steps[@]})) || return 0
  printf -v line '%s; ' "${steps[@]}"
  fail "Tools are missing: ${line%; }"
}

need_all() { need go micromamba "${!debian_package[@]}"; }

# java17 prints the path of the one Java version on which both Cassandra 5 and Kafka 4 run.
java17() {
  local java
  for java in "${JAVA_HOME:-}/bin/java" java /usr/lib/jvm/*17*/bin/java; do
    [[ $("$java" -version 2>&1) == *'version "17'* ]] && command -v "$java" && return
  done
  fail "Java 17 is missing: point JAVA_HOME at it, or on Debian run \`sudo dev/deps.sh\`"
}
