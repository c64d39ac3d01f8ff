package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestPodSettingsAreChecked(t *testing.T) {
	for settings, want := range map[string]string{
		"local_dc: a, replication: {a: 3, b: 3}, failover: [b]":    "",
		"replication: {a: 3, b: 3}":                                "cassandra.local_dc: is missing",
		"local_dc: a, replication: {a: 3, b: 3}, failover: [a]":    "one of the other data centres",
		"local_dc: a, replication: {a: 3, b: 3}, failover: [c]":    "one of the other data centres",
		"local_dc: a, replication: {a: 3, b: 3}, failover: [b, b]": "repeats",
		"failover: [b]":        "one of the other data centres",
		"tracker_capacity: -1": "cassandra.tracker_capacity",
	} {
		path := filepath.Join(t.TempDir(), "crossfade.yaml")
		if err := os.WriteFile(path, []byte("cassandra: {hosts: c, keyspace: k, "+settings+"}"), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Load(path); (err == nil) != (want == "") || (err != nil && !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}
