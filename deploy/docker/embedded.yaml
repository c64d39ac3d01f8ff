# The image's own config: a tracker on one file in its volume. Mount another over /etc/crossfade/crossfade.yaml.
http:
  listen: 0.0.0.0:8080
  tokens: {write: "${CROSSFADE_TOKEN}", read: "${CROSSFADE_TOKEN}", operate: "${CROSSFADE_TOKEN}"}
embedded:
  path: /var/lib/crossfade/crossfade.db
