//go:build linux

// Package changing migrates old tables while their application, a rig.Shop, keeps changing them.
package changing

import (
	"encoding/json"
	"errors"
	"flag"
	"log/slog"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/test/rig"
)

var (
	seed   = flag.Uint64("seed", 1, "decides the application's changes, and the interleavings")
	orders = flag.Int("orders", 100, "the orders that each table starts with in the whole migration")
	every  = flag.Duration("every", 40*time.Millisecond, "how often each server's orders change in the whole migration")
	rounds = flag.Int("rounds", 1, "how often the property test plays each of its rounds")
)

func TestMain(m *testing.M) { rig.Main(m) }

var must = testenv.Must

// inProcess is a site whose workers run in the test's process.
type inProcess struct {
	*site.Site
	t    *testing.T
	shop *rig.Shop
}

func openInProcess(t *testing.T, from rig.Config, shop *rig.Shop) inProcess {
	t.Helper()
	text, err := yaml.Marshal(from)
	must(t, err)
	cfg, err := config.Parse("crossfade.yaml", text)
	must(t, err)
	stores, err := site.OpenStores(cfg)
	must(t, err)
	t.Cleanup(func() { stores.Close() })
	s := inProcess{site.New(cfg, stores, slog.New(slog.DiscardHandler)), t, shop}
	_, err = s.Open(t.Context())
	must(t, err)
	return s
}

func (s inProcess) eventOf(row *driver.Row) rig.Event {
	event := rig.Event{ID: row.Key.ID, UserID: row.Key.UserID, Time: time.UnixMicro(row.Key.Time).UTC(), Type: row.Type}
	must(s.t, json.Unmarshal([]byte(row.Attributes.JSON()), &event.Attributes))
	return event
}

// differences compares Cassandra with the ledger, once the followers have caught up.
func (s inProcess) differences() (differences error) {
	s.t.Helper()
	must(s.t, s.Worker().AwaitFollowers(s.t.Context()))
	for _, list := range s.shop.Lists() {
		var events []rig.Event
		must(s.t, driver.EachRow(s.t.Context(), s.Sides[composite.New], driver.Partition(list), driver.Everything(1000), func(row *driver.Row) bool {
			events = append(events, s.eventOf(row))
			return true
		}))
		differences = errors.Join(differences, s.shop.Judge(list, "cassandra", events))
	}
	return differences
}
