package rollup

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

var catalogAddress = family.Rollups.Row("")

// catalog lists the rollups and the state of their queues. All of a site's processes follow it, whatever their configs say.
type catalog struct {
	Rollups []rollup          `json:"rollups"`
	Queues  [queueCount]queue `json:"queues"`
	// Moving is set in Cassandra while the buckets are on their way from MySQL.
	Moving bool `json:"moving,omitempty"`
	// Tables lists the old tables that the rollups were built from, and Retention is the events' retention in seconds.
	Tables    []string `json:"tables,omitempty"`
	Retention int64    `json:"retention,omitempty"`
	// Purges is nil for rollups of release 0.1.0, until the old tables are first polled.
	Purges *purges `json:"purges,omitempty"`
	// Pods holds, for each pod, the last return to service for which a refresh has been requested.
	Pods    map[string]time.Time `json:"pods,omitempty"`
	Refresh refresh              `json:"refresh,omitzero"`
	// RestoreCounter is what checkRestore raises. RoundsCounted is the number of rounds when it last did.
	RestoreCounter int64 `json:"witnessed,omitempty"`
	RoundsCounted  int64 `json:"witnessed_rounds,omitempty"`
}

// definition holds the settings that decide the content of a bucket.
type definition struct {
	Name  string `json:"name"`
	Index string `json:"index"`
	Value string `json:"value,omitempty"`
	Type  string `json:"type,omitempty"`
}

func (d definition) id() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q", d.Name, d.Index, d.Value, d.Type))
	return hex.EncodeToString(sum[:8])
}

type rollup struct {
	definition
	// ID names the buckets, which therefore survive a change of tiers.
	ID    string `json:"id"`
	Tiers tiers  `json:"tiers"`
	// Dropped is set once no config wants the rollup. Its buckets stay, since they may be all that is left of the events.
	Dropped bool `json:"dropped,omitempty"`
	// BuildNumber counts the builds.
	BuildNumber int64 `json:"edition"`
	// Scanning is set until a build has marked every series. The build ends when its queue has finished the rounds below Needs.
	Scanning bool  `json:"scanning,omitempty"`
	Needs    int64 `json:"needs,omitempty"`
	// Serving is set if the buckets are served during this build, and Invalid says why if they were found wrong.
	Serving bool   `json:"serving,omitempty"`
	Invalid string `json:"invalid,omitempty"`
	// Before Guard, a bucket may have counted events or finer buckets that are gone, and so must not be lowered. That
	// applies only to buckets older than GuardLag.
	Guard    int64 `json:"guard"`
	GuardLag int64 `json:"guard_lag,omitempty"`
	// Recount is set during a build that was asked to drop the rows which are gone from the old tables.
	Recount bool `json:"recount,omitempty"`

	retention   int64   // the catalog's Retention when this was read
	purges      *purges // the catalog's Purges
	mayBePurged bool    // set if the buckets may be all that is left of some rows of old tables
}

// all includes the rollups that were stopped.
func (c *catalog) all() (rollups []rollup) {
	for _, r := range c.Rollups {
		r.retention = c.Retention
		r.purges = c.Purges
		r.mayBePurged = len(c.Tables) > 0 && !r.Recount
		rollups = append(rollups, r)
	}
	return rollups
}

func (c *catalog) active() []rollup {
	return slices.DeleteFunc(c.all(), func(r rollup) bool { return r.Dropped })
}

func (c *catalog) built(r rollup) bool {
	return !r.Scanning && c.Queues[buildQueue].finished() >= r.Needs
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

func updateCatalog(ctx context.Context, table driver.Table, change func(*catalog) error) error {
	return document.Update(ctx, table, catalogAddress, "catalog", change)
}

// rebuild starts a new build, during which the rollup refuses queries.
func (r *rollup) rebuild() {
	r.BuildNumber++
	r.Scanning = true
	r.Serving = false
	r.Invalid = ""
}

func (r *rollup) invalidate(why string) {
	r.rebuild()
	r.Invalid = why
}

func (c *catalog) invalidate(why string) {
	for i := range c.Rollups {
		c.Rollups[i].invalidate(why)
	}
}

// rebuildServing starts a new build of the named rollup, or of all if name is empty. One that answers goes on doing so.
func (c *catalog) rebuildServing(name string, recount bool) {
	for i, r := range c.Rollups {
		if r.Dropped || (name != "" && r.Name != name) {
			continue
		}
		c.Rollups[i].Recount = r.Recount || recount
		c.Rollups[i].rebuild()
		if c.serves(r) {
			c.Rollups[i].Serving = true
		} else {
			c.Rollups[i].Invalid = r.Invalid
		}
	}
}
