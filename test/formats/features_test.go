//go:build linux

package formats

import (
	"errors"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/crossfade/crossfade/test/rig"
)

const rollupCommand = "tracker rollup clicks 17 --from 2026-01-01 --to 2026-02-01 --step 24h --json"

// featureSite has rollups, baselines and caches, whose cells are the same in every store.
func (f folder) featureSite(t *testing.T) *rig.Site {
	site := f.newSite(t, rig.Config{})
	site.WriteFile("crossfade.yaml", f.bytes(t, "features/crossfade.yaml"))
	return site
}

func TestRollupsBaselinesAndCaches(t *testing.T) {
	eachFolder(t, func(t *testing.T, f folder) {
		site := f.featureSite(t)
		site.WriteFile(embeddedFile, f.embedded(t, "features"))
		f.play(t, site, "features/script.txt")
	})
}

func renewFeatures(t *testing.T) {
	site := current.featureSite(t)
	site.Run("tracker import events.jsonl")
	site.Run(rollupCommand)
	tracker := site.StartTracker("a")
	for path, body := range map[string]string{"/v1/caches/pages/home": `{"title":"Home"}`, "/v1/baselines/clicks/17": `{"low":0.5,"high":7}`} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPut, tracker.URL()+path, strings.NewReader(body))
		must(t, err)
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		must(t, response.Body.Close())
		if response.StatusCode >= 300 {
			t.Fatalf("PUT %s: %s", path, response.Status)
		}
	}
	tracker.Stop()

	// Without their events, buckets can only be read, and not built again.
	db, err := bolt.Open(filepath.Join(strings.TrimSpace(site.Try("pwd").Stdout), embeddedFile), 0o600, nil)
	must(t, err)
	for _, name := range []string{"events", "lookups"} {
		must(t, db.Update(func(tx *bolt.Tx) error {
			deleteErr := tx.DeleteBucket([]byte(name))
			_, err := tx.CreateBucket([]byte(name))
			return errors.Join(deleteErr, err)
		}))
	}
	must(t, db.Close())
	saveEmbedded(t, site, "features/store.gz")
}
