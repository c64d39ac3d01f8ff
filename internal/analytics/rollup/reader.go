package rollup

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/driver"
)

// Errors that callers can test for, beside driver.ErrInvalid.
var (
	ErrUnknown  = errors.New("unknown rollup")
	ErrBuilding = errors.New("rollup is not built yet")
	// ErrFaulty concerns one key, whose buckets are known to be wrong. The other keys answer.
	ErrFaulty = errors.New("the buckets are not right")
)

// Reader answers for a site's rollups. Its methods are safe for concurrent use, and need no lease.
type Reader struct {
	table   func() driver.Table // the current control table
	state   func(context.Context) (phase.State, error)
	tables  Tables
	watcher *Watcher
	last    atomic.Pointer[view]
}

// NewReader returns the reader of a site's rollups. The watcher is nil without old tables.
func NewReader(c *control.Control, tables Tables, watcher *Watcher) *Reader {
	return &Reader{table: c.CurrentTable, state: c.State, tables: tables, watcher: watcher}
}

// Freshness says how far the buckets have kept up with the stores. Events that still wait in Kafka are not known to it.
type Freshness struct {
	// Until is a time such that every event that was stored before it is counted.
	Until time.Time `json:"fresh_until"`
	// RecentUntil is the same for the events that were not late. A backfill or an import of history does not hold it back.
	RecentUntil time.Time `json:"recent_fresh_until"`
	LagSeconds  float64   `json:"lag_seconds"`
}

// holdAt sets both times back, unless since is zero.
func (f *Freshness) holdAt(since time.Time) {
	f.Until, f.RecentUntil = earlier(f.Until, since), earlier(f.RecentUntil, since)
}

// withLag sets the lag to the time since Until.
func (f Freshness) withLag() Freshness {
	f.LagSeconds = float64(time.Since(f.Until).Milliseconds()) / 1000
	return f
}

// view is the catalog, and the table that holds its buckets.
type view struct {
	catalog
	table    driver.Table
	fresh    Freshness
	faults   faults
	unmarked unmarked
	at       time.Time
}

// reuseFor is how long a view serves Buckets, so that going through many series costs only the reads of each.
const reuseFor = time.Second

func (r *Reader) recentView(ctx context.Context) (view, error) {
	if v := r.last.Load(); v != nil && time.Since(v.at) < reuseFor && v.table == r.table() {
		return *v, nil
	}
	return r.view(ctx)
}

func (r *Reader) view(ctx context.Context) (view, error) {
	now := time.Now()
	v := view{table: r.table(), fresh: Freshness{Until: now.UTC(), RecentUntil: now.UTC()}, at: now}
	d, err := loadCatalog(ctx, v.table)
	v.catalog = d.Value
	if err != nil || (len(v.active()) == 0 && !v.Moving) {
		return v, err
	}
	if v.unmarked, err = r.watcher.unmarked(ctx); err != nil {
		return v, fmt.Errorf("find how far the old tables are followed: %w", err)
	}
	v.fresh.holdAt(v.unmarked.since)
	// Work moves from the spool to the rounds, and from there to the faults. Reading in that order misses none of it.
	spool, err := r.tables.readerSpool(ctx, r.state)
	if err != nil {
		return v, err
	}
	if spool != nil {
		if _, err := v.limitFreshness(ctx, spool); err != nil {
			return v, fmt.Errorf("look for marks that wait in Cassandra: %w", err)
		}
	}
	if err := v.load(ctx); err != nil {
		return v, err
	}
	if !v.Moving {
		r.last.Store(&v)
		return v, nil
	}
	if r.tables.MySQL == nil {
		return v, errMoveUnfinished
	}
	v.table = r.tables.MySQL
	return v, v.load(ctx)
}

var errMoveUnfinished = errors.New("the rollups have not all left MySQL: run `migrator retire` again, with the mysql section in the config; otherwise the trackers build them from the events, an hour after it stopped")

func (v *view) load(ctx context.Context) (err error) {
	v.catalog, err = v.limitFreshness(ctx, v.table)
	if err != nil {
		return err
	}
	v.fresh.Until = earlier(v.fresh.Until, v.Refresh.since())
	if v.Refresh.Recent {
		v.fresh.holdAt(v.Refresh.since())
	}
	v.faults, err = loadFaults(ctx, v.table)
	return err
}

// limitFreshness sets the freshness back to the oldest marks in a table, and returns that table's catalog.
func (v *view) limitFreshness(ctx context.Context, table driver.Table) (catalog, error) {
	d, err := loadCatalog(ctx, table)
	if err != nil {
		return catalog{}, err
	}
	for _, id := range writerQueues {
		oldest, err := id.oldest(ctx, table, d.Value.Queues[id])
		if err != nil {
			return d.Value, err
		}
		v.fresh.Until = earlier(v.fresh.Until, oldest)
		if id == recentQueue {
			v.fresh.RecentUntil = earlier(v.fresh.RecentUntil, oldest)
		}
	}
	return d.Value, nil
}

// reportDamage records a series that has a cell which cannot be decoded, and returns what to tell the caller.
func (v *view) reportDamage(ctx context.Context, r rollup, key string, cause error) error {
	f := wrongSeries(seriesID{r.ID, key}, causeOf(cause))
	if errors.Is(cause, driver.ErrNewerFormat) { // the cell is sound, and this process is out of date
		return fmt.Errorf("%w: key %.64q of rollup %s: %w", ErrFaulty, asText(key), r.Name, cause)
	}
	_, _ = addFaults(ctx, v.table, f) // if that fails, the next reader tries again
	return fmt.Errorf("%w: %s", ErrFaulty, f.describe(r))
}

// open returns a rollup that answers.
func open(ctx context.Context, load func(context.Context) (view, error), name string) (view, rollup, error) {
	v, err := load(ctx)
	if err != nil {
		return v, rollup{}, err
	}
	found, err := v.named(name)
	if err == nil && !v.serves(found) {
		err = fmt.Errorf("%w: the trackers build %s from history, once its index %s is built", ErrBuilding, name, found.Index)
	}
	return v, found, err
}

// Info describes a rollup.
type Info struct {
	Name  string `json:"name"`
	Index string `json:"index"`
	Value string `json:"value,omitempty"`
	Type  string `json:"type,omitempty"`
	Tiers []Tier `json:"tiers"`
	// State is "built", "building" or "rebuilding". Built is false while "building", when reads get ErrBuilding.
	State string `json:"state"`
	Built bool   `json:"-"`
	// Faulty holds the keys that are not right. The freshness does not apply to them.
	Faulty []string `json:"-"`
	// Problems says what is wrong, in sentences.
	Problems []string `json:"problems,omitempty"`
}

// Tier is one size of bucket. One without a retention is kept for ever.
type Tier struct {
	Step             string `json:"step"`
	StepSeconds      int64  `json:"step_seconds"`
	Retention        string `json:"retention,omitempty"`
	RetentionSeconds int64  `json:"retention_seconds,omitzero"`
}

// List holds a site's rollups, and their freshness, which is the same for all.
type List struct {
	Rollups []Info `json:"rollups"`
	Freshness
}

// List returns the rollups.
func (r *Reader) List(ctx context.Context) (List, error) {
	v, err := r.view(ctx)
	list := List{[]Info{}, v.fresh.withLag()}
	for _, found := range v.active() {
		list.Rollups = append(list.Rollups, v.info(found))
	}
	return list, err
}

func (v *view) info(r rollup) Info {
	info := Info{Name: r.Name, Index: r.Index, Value: r.Value, Type: r.Type, State: "building", Built: v.serves(r), Problems: append(v.problems(r), v.sharedProblems()...)}
	if v.built(r) {
		info.State = "built"
	} else if info.Built {
		info.State = "rebuilding"
	}
	for _, f := range v.faultsOf(r) {
		info.Faulty = append(info.Faulty, asText(string(f.Key)))
	}
	for _, t := range r.Tiers {
		tier := Tier{Step: formatStep(t.Step), StepSeconds: t.Step, RetentionSeconds: t.Keep}
		if t.Keep != 0 {
			tier.Retention = formatStep(t.Keep)
		}
		info.Tiers = append(info.Tiers, tier)
	}
	return info
}

// Series is a value of a rollup's index for which it has counted an event.
type Series struct {
	Key string `json:"key"`
	// Last is the time of the newest event that was ever counted, and never later than when it was counted.
	Last time.Time `json:"last"`
	// Updated is when a bucket was last computed.
	Updated time.Time `json:"updated"`
	// Problem is set while the buckets are not right.
	Problem string `json:"problem,omitempty"`
}

// listing is a Series as it is stored, in microseconds.
type listing struct{ Last, Updated int64 }

func listingAddress(id string) driver.Address {
	return family.RollupKeys.Row(id)
}

// KeyPage holds series in the byte order of their keys.
type KeyPage struct {
	Series []Series `json:"keys"`
	Next   string   `json:"next,omitempty"` // the cursor of the next page; empty on the last
	Freshness
}

// Keys returns up to limit series, from the start if the cursor is empty.
func (r *Reader) Keys(ctx context.Context, name, cursor string, limit int) (KeyPage, error) {
	after, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil || len(after) > driver.MaxIndexValueBytes {
		return KeyPage{}, fmt.Errorf("%w: the cursor is not the next of an earlier page", driver.ErrInvalid)
	}
	if limit < 1 || limit > repository.MaxLimit {
		return KeyPage{}, fmt.Errorf("%w: limit must be from 1 to %d", driver.ErrInvalid, repository.MaxLimit)
	}
	v, found, err := open(ctx, r.view, name)
	if err != nil {
		return KeyPage{}, err
	}
	cells, err := v.table.Slice(ctx, listingAddress(found.ID), string(after), limit+1)
	if err != nil {
		return KeyPage{}, err
	}
	keys := KeyPage{Series: []Series{}, Freshness: v.fresh.withLag()}
	if len(cells) > limit {
		cells = cells[:limit]
		keys.Next = base64.RawURLEncoding.EncodeToString([]byte(cells[limit-1].Field))
	}
	for _, cell := range cells {
		l, err := decode[listing](cell.Value)
		series := Series{Key: asText(cell.Field), Last: time.UnixMicro(l.Last).UTC(), Updated: time.UnixMicro(l.Updated).UTC()}
		if f := v.faults.of(seriesID{found.ID, cell.Field}); f != nil {
			series.Problem = f.describe(found)
		} else if err != nil {
			series.Problem = v.reportDamage(ctx, found, cell.Field, err).Error()
		}
		keys.Series = append(keys.Series, series)
	}
	return keys, nil
}
