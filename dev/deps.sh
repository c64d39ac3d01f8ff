#!/usr/bin/env bash
# Installs the Debian 12 packages that `make test` needs and this machine lacks. Run it as root.
set -euo pipefail
# shellcheck source=dev/tools.sh
. "$(dirname "$0")/tools.sh"

missing=()
for tool in "${!debian_package[@]}"; do
  have "$tool" || missing+=("${debian_package[$tool]}")
done
((${#missing[@]})) || exit 0

have apt-get || fail "This is not Debian. Install what it calls: ${missing[*]}"
((EUID == 0)) || fail "Run \`sudo $0\` to install: ${missing[*]}"
apt-get update -q
DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends "${missing[@]}"
