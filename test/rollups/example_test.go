//go:build linux

package rollups

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/crossfade/crossfade/test/rig"
)

func TestMetricsExample(t *testing.T) {
	t.Parallel()
	site := rig.NewSite(t, rig.Config{})
	for _, name := range []string{"crossfade.yaml", "events.jsonl"} {
		content, err := os.ReadFile(filepath.Join(rig.Root(t), "examples", "metrics", name))
		must(t, err)
		site.WriteFile(name, content)
	}
	site.Run("tracker import events.jsonl")
	site.Run("tracker import events.jsonl")
	site.Run("tracker rollup metrics web1.load --from 2027-01-01 --to 2027-01-02 --step 1h").Says(
		"2027-01-01T09:00:00Z  2      0.3  0.1  0.2  0.15\n", "2027-01-01T10:00:00Z  1      2.4  2.4  2.4  2.4\n", "counts every event that was stored before")
	site.Run("tracker rollup metrics web1.load --from 2027-01-01 --to 2027-01-02 --step 1d --json").Says(`"count":3,"sum":2.7,"min":0.1,"max":2.4,"avg":0.9}`)
	site.Run("tracker rollup metrics").Says("web1.load\n", "web2.load\n")
	site.Run("tracker rollup").Says("built", "1m for 7d, 1h for ever")
	site.Try("tracker rollup metric web1.load").Exits(2).Says("the rollups are [metrics]")
	site.Try("tracker rollup metrics --step 1h").Exits(2).Says("need a rollup's name and a key")
}
