package rollup

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// A build has two parts. A job, in this file, scans the events for the keys of the rollups, and marks all times of each
// key in the build queue. The workers then compute those marks like any others. Both parts obey the throttle.

const (
	buildRanges     = 16
	checkpointEvery = 5 * time.Second
	// maxSeen bounds the keys that a scan remembers having found.
	maxSeen = 500_000
)

// buildPlan is the stored plan of the job.
type buildPlan struct {
	BuildNumbers map[string]int64 `json:"editions"`
	Store        string           `json:"store"`
	Spans        []driver.Span    `json:"spans"`
	// Cursor is where the first span begins. Only release 0.1.0 sets it, and removes the spans that it has done.
	Cursor []byte `json:"cursor,omitempty"`
}

// stage keeps the checkpoints under a hash of the plan, so that they do not count once release 0.1.0 has changed it.
func (p buildPlan) stage(table driver.Table) job.Stage {
	encoded, _ := json.Marshal(p) // which cannot fail for these types
	stage := job.Stage{Table: table, Row: family.Rollups.Row(fmt.Sprintf("scan %x", sha256.Sum224(encoded)))}
	for _, span := range p.Spans {
		stage.Ranges = append(stage.Ranges, job.Range{Span: span})
	}
	return stage
}

var errBuildNotDue = errors.New("the build was paused, finished or replaced")

// build runs the job that is due, and passes the work on each page through eachPage.
func (w *Worker) build(ctx context.Context, eachPage func(context.Context, func() error) error) error {
	s, err := w.dueScan(ctx)
	if err == nil && len(s.rollups) > 0 {
		err = s.build(ctx, eachPage)
	}
	if errors.Is(err, errBuildNotDue) {
		return nil
	}
	return err
}

// resting is yielding, followed by a rest that is as long as the work.
func (w *Worker) resting(ctx context.Context, work func() error) error {
	start := time.Now()
	if err := w.yielding(ctx, work); err != nil {
		return err
	}
	return periodic.Sleep(ctx, min(time.Since(start), time.Second))
}

// dueScan returns the scan for the rollups that are to be built. It fails with errBuildNotDue while jobs are paused, so
// that a command which drains the work does not wait for their resumption.
func (w *Worker) dueScan(ctx context.Context) (*keyScan, error) {
	table := w.table()
	d, err := loadCatalog(ctx, table)
	s := w.newKeyScan(table, d.Value.active(), func(r rollup) bool { return r.Scanning && !d.Value.Moving })
	if err != nil || len(s.rollups) == 0 {
		return s, err
	}
	throttle, err := job.LoadThrottle(ctx, s.table)
	if throttle.Paused {
		return s, errBuildNotDue
	}
	return s, err
}

// obeyThrottle applies the throttle to the computing of a build, which all trackers share. Stop is nil if jobs are paused.
func (c *consumer) obeyThrottle(ctx context.Context, table driver.Table) (stop func(), err error) {
	throttle, err := job.LoadThrottle(ctx, table)
	if err != nil || throttle.Paused {
		return nil, err
	}
	trackers := 1
	if !c.alone {
		if _, trackers, err = c.site.Place(ctx); err != nil {
			return nil, err
		}
	}
	c.pacer.ShareRate(trackers)
	return c.pacer.Obey(ctx, job.Pace{Table: table}), nil
}

// field returns the attribute that the rollup's index reads, and whether that index is built.
func (m *definition) field(schema driver.Schema) (string, bool) {
	for _, index := range schema.Indexes {
		if index.Name == m.Index {
			return index.Field, !index.Building
		}
	}
	return "", false
}

// keyScan finds the keys of some rollups.
type keyScan struct {
	worker       *Worker
	table        driver.Table
	store        driver.Store
	rollups      []rollup
	fields       []string         // of each rollup's index
	buildNumbers map[string]int64 // by rollup

	seen   map[seriesID]bool
	found  marks
	posted time.Time
}

// newKeyScan returns the scan for those of the wanted rollups whose index is built.
func (w *Worker) newKeyScan(table driver.Table, rollups []rollup, wanted func(rollup) bool) *keyScan {
	s := &keyScan{
		worker: w, table: table, store: w.site.Events(), buildNumbers: map[string]int64{},
		seen: map[seriesID]bool{}, found: marks{}, posted: time.Now(),
	}
	for _, r := range rollups {
		if field, ready := r.field(w.site.Schema()); ready && wanted(r) {
			s.rollups = append(s.rollups, r)
			s.fields = append(s.fields, field)
			s.buildNumbers[r.ID] = r.BuildNumber
		}
	}
	return s
}

// build joins the stored plan or replaces it, and runs it to its end.
func (s *keyScan) build(ctx context.Context, eachPage func(context.Context, func() error) error) error {
	stored, err := document.Load[buildPlan](ctx, s.table, catalogAddress, "scan")
	if err != nil {
		return err
	}
	if !maps.Equal(stored.Value.BuildNumbers, s.buildNumbers) || stored.Value.Store != s.store.Name() {
		if err := s.begin(ctx, stored); err != nil {
			return err
		}
	}
	plan := stored.Value
	runner := job.Runner{
		Stage: plan.stage(s.table), Options: job.Options{Parallel: 1, RetryFor: job.NoRetry}, Stores: []driver.Store{s.store},
		Since: s.worker.site.Schema().Cutoff(time.Now()), Check: s.checkStillDue, EachPage: eachPage,
		Open: func(_ context.Context, index int, from *job.Checkpoint) (job.Handler, error) {
			if index == 0 && from.Cursor == nil {
				from.Cursor = plan.Cursor
			}
			return job.Handler{Handle: s.handle, Save: s.save}, nil
		},
	}
	if _, _, err := runner.Run(ctx); err != nil {
		return fmt.Errorf("find the keys of the rollups: %w", err)
	}
	if err := s.finish(ctx); err != nil {
		return err
	}
	if err := runner.Discard(ctx); err != nil {
		return err
	}
	_, err = stored.Delete(ctx)
	return err
}

// begin stores a new plan. It first makes sure that whatever the scan misses is marked by its writer.
func (s *keyScan) begin(ctx context.Context, stored *document.Document[buildPlan]) error {
	if err := s.checkStillDue(ctx); err != nil { // the last holder of the lease may just have finished
		return err
	}
	if err := s.alertWriters(ctx); err != nil {
		return err
	}
	if err := s.addListed(ctx, func() error { return s.post(ctx) }); err != nil {
		return err
	}
	spans, err := s.histories(ctx)
	if err != nil {
		return err
	}
	former := stored.Value
	if swapped, err := stored.Swap(ctx, buildPlan{BuildNumbers: s.buildNumbers, Store: s.store.Name(), Spans: spans}); !swapped {
		return cmp.Or(err, errBuildNotDue)
	}
	return former.stage(s.table).Discard(ctx)
}

// alertWriters announces only the rollups that do not answer yet. The writers know the others, and a refresh may come often.
func (s *keyScan) alertWriters(ctx context.Context) error {
	site := s.worker.site
	var names []string
	for _, r := range s.rollups {
		if !r.Serving {
			names = append(names, r.Name)
		}
	}
	if err := site.MarkOldRows(ctx); err != nil { // which records where each old table stands
		return err
	}
	if len(names) > 0 {
		if err := site.Announce(ctx, fmt.Sprint("began to build the rollups ", names)); err != nil {
			return err
		}
	}
	return s.worker.watcher.awaitReplicas(ctx, site.State())
}

func (s *keyScan) checkStillDue(ctx context.Context) error {
	due, err := s.worker.dueScan(ctx)
	if err == nil && (due.table != s.table || due.store.Name() != s.store.Name() || !maps.Equal(due.buildNumbers, s.buildNumbers)) {
		return errBuildNotDue
	}
	return err
}

func (s *keyScan) histories(ctx context.Context) ([]driver.Span, error) {
	all, err := s.store.Split(ctx, buildRanges)
	return slices.DeleteFunc(all, func(span driver.Span) bool { return span.Lookups }), err
}

// addListed adds the keys that have buckets, since a series may have lost all its events. It calls then after each page.
func (s *keyScan) addListed(ctx context.Context, then func() error) error {
	for _, r := range s.rollups {
		err := driver.EachCellPage(ctx, s.table, listingAddress(r.ID), "", 5000, func(cells []driver.Cell) error {
			for _, cell := range cells {
				s.add(r.ID, cell.Field)
			}
			return then()
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// addStored adds the keys of all events, with no checkpoints. It calls then after each page.
func (s *keyScan) addStored(ctx context.Context, scanner *job.Scanner, then func() error) error {
	spans, err := s.histories(ctx)
	if err != nil {
		return err
	}
	for _, span := range spans {
		span.Since = s.worker.site.Schema().Cutoff(time.Now())
		err := scanner.Scan(ctx, s.store, []driver.Span{span}, job.OnePage, func(_ context.Context, w job.Window) error {
			s.addEvents(w.Entries)
			return then()
		})
		if err != nil {
			return fmt.Errorf("go through the keys in %s: %w", span.Name(), err)
		}
	}
	return nil
}

func (s *keyScan) handle(_ context.Context, _ job.Range, w job.Window) (job.Counts, error) {
	s.addEvents(w.Entries)
	return job.Counts{}, nil
}

// save lets keys gather, so that they take few cells.
func (s *keyScan) save(ctx context.Context, c *job.Checkpoint) (bool, error) {
	if !c.Done && time.Since(s.posted) < checkpointEvery && len(s.seen) < maxSeen {
		return false, nil
	}
	return true, s.post(ctx)
}

func (s *keyScan) addEvents(entries []driver.Entry) {
	for _, entry := range entries {
		if !entry.WellFormed() {
			continue
		}
		event := entry.Event()
		for i, r := range s.rollups {
			if value, ok := event.Field(s.fields[i]); ok && (r.Type == "" || r.Type == event.Type) {
				s.add(r.ID, driver.Lookup(r.Index, value).Value)
			}
		}
	}
}

func (s *keyScan) add(id, key string) {
	if !s.seen[seriesID{id, key}] {
		key = strings.Clone(key) // it may be a small part of a large event
		s.seen[seriesID{id, key}] = true
		s.found.add(id, key, allTime)
	}
}

func (s *keyScan) post(ctx context.Context) error {
	if err := postCells(ctx, func() driver.Table { return s.table }, buildQueue, s.found.cells(time.Now())); err != nil {
		return err
	}
	s.posted = time.Now()
	s.flush()
	return nil
}

// flush forgets the keys that were found, once they are dealt with.
func (s *keyScan) flush() {
	s.found = marks{}
	if len(s.seen) >= maxSeen {
		clear(s.seen)
	}
}

// finish records which rounds hold the marks of the scan.
func (s *keyScan) finish(ctx context.Context) error {
	return updateCatalog(ctx, s.table, func(c *catalog) error {
		needs := c.Queues[buildQueue].Open
		oldest, err := buildQueue.oldest(ctx, s.table, queue{Open: needs})
		if !oldest.IsZero() {
			needs++
		}
		for i, r := range c.Rollups {
			if slices.ContainsFunc(s.rollups, func(done rollup) bool { return done.ID == r.ID && done.BuildNumber == r.BuildNumber }) {
				c.Rollups[i].Scanning = false
				c.Rollups[i].Needs = needs
			}
		}
		return err
	})
}
