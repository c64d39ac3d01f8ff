#!/usr/bin/env bash
# Builds the commit at HEAD into dist/: an archive for each platform, a .deb for each Linux one, and SHA256SUMS.
# The version is the commit's tag, or else its time and hash. Run it by `make release`, which fetches nfpm.
# It needs GNU tar and coreutils.
#
# Usage: NFPM=PATH [MAINTAINER='Name <address>'] dev/release.sh OS/ARCH...
set -euo pipefail
cd "$(dirname "$0")/.."
. dev/tools.sh
need go git
umask 022

dist=$PWD/dist
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -rf "$dist"
mkdir "$dist"

# A clone holds only what is committed, so that a release is the same whoever builds it.
git clone --quiet -c advice.detachedHead=false . "$work/source"
cd "$work/source"
SOURCE_DATE_EPOCH=$(git log -1 --format=%ct)
export SOURCE_DATE_EPOCH CGO_ENABLED=0 MAINTAINER=${MAINTAINER:-Crossfade}

build() { go build -trimpath -buildvcs=true -ldflags '-s -w' -o "$1/" ./cmd/...; }

build "$work/host"
"$work/host/tracker" demo >"$work/demo.log" || fail "the demo failed: $(cat "$work/demo.log")"
read -r _ _ version _ < <("$work/host/tracker" --version)
version=${version#v}

common=$work/common
mkdir -p "$common"/completions/{bash,zsh,fish}
cp -R README.md CHANGELOG.md LICENSE docs deploy examples "$common"
for command in tracker migrator verifier; do
  "$work/host/$command" completion bash >"$common/completions/bash/$command"
  "$work/host/$command" completion zsh >"$common/completions/zsh/_$command"
  "$work/host/$command" completion fish >"$common/completions/fish/$command.fish"
done
# The binaries hold these modules, whose licences ask to go with them.
go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/... | sort -u | while read -r module dir; do
  mkdir -p "$common/licenses/$module"
  find "$dir" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'notice*' \) -exec install -m 0644 {} "$common/licenses/$module" \;
done
install -D -m 0644 internal/app/console/web/uplot/LICENSE "$common/licenses/uplot/LICENSE"

for platform; do
  export GOOS=${platform%/*} GOARCH=${platform#*/}
  name=crossfade_${version}_${GOOS}_$GOARCH
  cp -R "$common" "$work/$name"
  build "$work/$name/bin"
  find "$work/$name" -exec touch -d "@$SOURCE_DATE_EPOCH" {} +
  tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner -c "$name" | gzip -n >"$dist/$name.tar.gz"
  if [[ $GOOS == linux ]]; then
    # To dpkg a version with ~ comes before the same one without, as one with - does to Go.
    (cd "$work/$name" && DEB_VERSION=${version//-/\~} "$NFPM" package --config deploy/debian/nfpm.yaml --packager deb --target "$dist/$name.deb")
  fi
done
cd "$dist"
sha256sum crossfade_* | tee SHA256SUMS
