#!/bin/sh
# Tracks two events by HTTP, corrects one, and reads them back. TOKEN is needed only where http.tokens is set.
set -eu
url=${TRACKER:-http://127.0.0.1:8080}
api() { curl --silent --show-error --fail-with-body --header "Authorization: Bearer ${TOKEN:-}" "$@"; }

# With an id and a time of its own, an event is kept once however often it is sent.
api "$url/v1/events" --data-binary '
{"id":"c-1","user_id":"u-42","time":"2027-01-02T10:00:00Z","type":"click","campaign_id":17,"cost":0.35}
{"id":"c-2","user_id":"u-42","time":"2027-01-02T10:05:00Z","type":"purchase","campaign_id":17,"amount":20}'

# A higher event_version replaces it.
api "$url/v1/events" --data-binary '
{"id":"c-2","user_id":"u-42","time":"2027-01-02T10:05:00Z","type":"purchase","campaign_id":17,"amount":25,"event_version":2}'

api "$url/v1/users/u-42/events"
api "$url/v1/lookup/campaign_id/17?type=click&limit=10"
