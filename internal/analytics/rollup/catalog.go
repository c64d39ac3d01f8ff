package rollup

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

var catalogAddress = family.Rollups.Row("")

// catalog is what all of a site's processes go by, whatever their own configs say.
type catalog struct {
	Rollups []rollup     `json:"rollups"`
	Queues  [lanes]queue `json:"queues"`
	// Moving is set in Cassandra while the buckets are on their way from MySQL.
	Moving bool `json:"moving,omitempty"`
	// Tables lists the old tables that the rollups were built from, and Retention is what the events had.
	Tables    []string `json:"tables,omitempty"`
	Retention int64    `json:"retention,omitempty"`
	// Pods says since when each pod had served, as far as the buckets allow for it.
	Pods    map[string]time.Time `json:"pods,omitempty"`
	Refresh refresh              `json:"refresh,omitzero"`
	// Witnessed is the count that Witness keeps, and WitnessedRounds how many rounds there had been at its last step.
	Witnessed       int64 `json:"witnessed,omitempty"`
	WitnessedRounds int64 `json:"witnessed_rounds,omitempty"`
}

// meaning is what decides the content of a bucket.
type meaning struct {
	Name  string `json:"name"`
	Index string `json:"index"`
	Value string `json:"value,omitempty"`
	Type  string `json:"type,omitempty"`
}

func (m meaning) id() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", m.Name, m.Index, m.Value, m.Type))
	return hex.EncodeToString(sum[:8])
}

type rollup struct {
	meaning
	// ID names the buckets, which therefore survive a change of tiers.
	ID    string `json:"id"`
	Tiers tiers  `json:"tiers"`
	// Dropped is set once no config wants the rollup. Its buckets stay, since they may be all that is left of the events.
	Dropped bool `json:"dropped,omitempty"`
	// Edition counts the builds.
	Edition int64 `json:"edition"`
	// Scanning is set until a build has marked every series. It is then done when the rounds below Needs are.
	Scanning bool  `json:"scanning,omitempty"`
	Needs    int64 `json:"needs,omitempty"`
	// Serving is set if the buckets are served during this build, and Invalid says why if they were found wrong.
	Serving bool   `json:"serving,omitempty"`
	Invalid string `json:"invalid,omitempty"`
	// Guard is a time before which events or finer buckets may be missing that a bucket has counted. It covers only
	// what is older than GuardLag.
	Guard    int64 `json:"guard"`
	GuardLag int64 `json:"guard_lag,omitempty"`
	// Recount is set during a build that was asked to drop the rows which are gone from the old tables.
	Recount bool `json:"recount,omitempty"`

	retention   int64 // the catalog's, which Guard goes with
	mayBePurged bool  // the buckets may be all that is left of some rows of old tables
}

func (c *catalog) active() (rollups []rollup) {
	for _, r := range c.Rollups {
		r.retention = c.Retention
		r.mayBePurged = len(c.Tables) > 0 && !r.Recount
		if !r.Dropped {
			rollups = append(rollups, r)
		}
	}
	return rollups
}

func (c *catalog) built(r rollup) bool {
	return !r.Scanning && c.Queues[buildLane].finished() >= r.Needs
}

// serves reports whether a rollup answers.
func (c *catalog) serves(r rollup) bool { return r.Serving || c.built(r) }

func (r *rollup) guard(now int64) int64 { return min(r.Guard, now-r.GuardLag) }

func (c *catalog) withID(id string) (_ rollup, active bool) {
	for _, r := range c.active() {
		if r.ID == id {
			return r, true
		}
	}
	return rollup{}, false
}

func (c *catalog) named(name string) (rollup, error) {
	names := []string{}
	for _, r := range c.active() {
		if r.Name == name {
			return r, nil
		}
		names = append(names, r.Name)
	}
	return rollup{}, fmt.Errorf("%w %.64q: the rollups are %v", ErrUnknown, name, names)
}

func loadCatalog(ctx context.Context, table driver.Table) (*document.Document[catalog], error) {
	return document.Load[catalog](ctx, table, catalogAddress, "catalog")
}

var errUnchanged = errors.New("unchanged")

func updateCatalog(ctx context.Context, table driver.Table, change func(*catalog) error) error {
	return update(ctx, table, "catalog", change)
}

// update applies change to a document, again if somebody else was quicker. It stores nothing if that returns errUnchanged.
func update[T any](ctx context.Context, table driver.Table, field string, change func(*T) error) error {
	for {
		d, err := document.Load[T](ctx, table, catalogAddress, field)
		if err != nil {
			return err
		}
		if err := change(&d.Value); errors.Is(err, errUnchanged) {
			return nil
		} else if err != nil {
			return err
		}
		if swapped, err := d.Swap(ctx, d.Value); swapped || err != nil {
			return err
		}
		if err := periodic.Sleep(ctx, rand.N(20*time.Millisecond)); err != nil {
			return err
		}
	}
}
