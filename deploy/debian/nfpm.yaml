# dev/release.sh runs nfpm in the folder that it has just made into an archive.
name: crossfade
arch: ${GOARCH}
version: ${DEB_VERSION}
version_schema: none
maintainer: ${MAINTAINER}
section: database
license: Apache-2.0
description: |-
  Event tracking that moves from MySQL to Cassandra while it runs
  Holds the commands tracker, migrator and verifier, and their systemd units.
depends: [passwd]
recommends: [ca-certificates]
umask: 0o022
contents:
  - {src: bin/*, dst: /usr/bin/}
  - {src: deploy/systemd, dst: /usr/lib/systemd/system, type: tree}
  - {src: deploy/debian/crossfade.yaml, dst: /etc/crossfade/crossfade.yaml, type: config|noreplace}
  - {src: deploy/debian/environment, dst: /etc/crossfade/environment, type: config|noreplace, file_info: {mode: 0o600}}
  - {src: completions/bash/*, dst: /usr/share/bash-completion/completions/}
  - {src: completions/zsh/*, dst: /usr/share/zsh/vendor-completions/}
  - {src: completions/fish/*, dst: /usr/share/fish/vendor_completions.d/}
  - {src: "*.md", dst: /usr/share/doc/crossfade/}
  - {src: docs, dst: /usr/share/doc/crossfade/docs, type: tree}
  - {src: examples, dst: /usr/share/doc/crossfade/examples, type: tree}
  - {src: deploy/monitoring, dst: /usr/share/doc/crossfade/deploy/monitoring, type: tree}
  - {src: LICENSE, dst: /usr/share/doc/crossfade/copyright}
  - {src: licenses, dst: /usr/share/doc/crossfade/licenses, type: tree}
scripts:
  postinstall: deploy/debian/postinst
  preremove: deploy/debian/prerm
  postremove: deploy/debian/postrm
