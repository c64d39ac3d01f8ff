//go:build linux

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/crossfade/crossfade/test/rig"
)

var shellBlock = regexp.MustCompile("(?ms)^```sh\n(.*?)^```")

func TestRunbook(t *testing.T) {
	takeTurn(t)
	page, err := os.ReadFile(filepath.Join(rig.Root(t), "docs", "runbook.md"))
	if err != nil {
		t.Fatal(err)
	}
	// The page begins with a site that has only MySQL.
	config := rig.SharedStores(t)
	cassandra := config.Cassandra
	config.Cassandra, config.Kafka = rig.Cassandra{}, rig.SharedKafka(t)
	f := startFleet(t, config)

	for _, block := range shellBlock.FindAllStringSubmatch(string(page), -1) {
		for line := range strings.SplitSeq(strings.TrimSpace(block[1]), "\n") {
			// The page asks in words for the new config and the restart.
			if line == "migrator check" {
				f.Edit(func(c *rig.Config) { c.Cassandra = cassandra })
			}
			f.Run(strings.Replace(line, "--soak 10m", "--soak 1s --max-p99 1m", 1))
			if line == "migrator init" {
				f.RestartTrackers()
			}
		}
		f.Flow()
	}
	equal(t, "retired", f.standsAt("cassandra", 100, "").Retired, true)
	f.flowsFrom("cassandra")
	f.Finish()
}
