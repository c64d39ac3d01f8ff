package rollup

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	buildParts      = 16
	checkpointEvery = 5 * time.Second
	// maxSeen bounds the keys that a build remembers having marked.
	maxSeen = 500_000
)

// checkpoint is how far the search for the keys of some rollups has come.
type checkpoint struct {
	Editions map[string]int64 `json:"editions"`
	Store    string           `json:"store"`
	Spans    []driver.Span    `json:"spans"`
	Cursor   []byte           `json:"cursor,omitempty"`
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

// scan finds the keys of the rollups that are to be built, and marks all their times.
type scan struct {
	*Worker
	table   driver.Table
	store   driver.Store
	rollups []rollup
	fields  []string // of each rollup's index
	seen    map[seriesID]bool
	found   marks
}

// build does the scan that is due, if it is this worker's or if that is alone. The rest is the build lane's work.
func (w *Worker) build(ctx context.Context, alone bool) error {
	s := &scan{Worker: w, table: w.site.Table(), store: w.site.Events(), seen: map[seriesID]bool{}, found: marks{}}
	editions, err := s.due(ctx, alone)
	if err != nil || len(editions) == 0 {
		return err
	}
	progress, err := document.Load[checkpoint](ctx, s.table, catalogAddress, "scan")
	if err != nil {
		return err
	}
	at := progress.Value
	if !maps.Equal(at.Editions, editions) || at.Store != s.store.Name() {
		if at, err = s.begin(ctx, editions); err != nil {
			return err
		}
	}
	rollups := s.rollups
	for len(at.Spans) > 0 {
		if kept, err := progress.Swap(ctx, at); err != nil || !kept {
			return err
		}
		if err := s.readOn(ctx, &at, alone); err != nil {
			return err
		}
		if still, err := s.due(ctx, alone); err != nil || !maps.Equal(still, editions) || w.site.Events().Name() != at.Store {
			return err
		}
	}
	if err := s.finish(ctx, rollups); err != nil {
		return err
	}
	_, err = progress.Delete(ctx)
	return err
}

// due returns the editions of the rollups that this worker should scan for.
func (s *scan) due(ctx context.Context, alone bool) (map[string]int64, error) {
	d, err := loadCatalog(ctx, s.table)
	if err != nil || d.Value.Moving || s.table != s.site.Table() {
		return nil, err
	}
	editions := map[string]int64{}
	s.rollups, s.fields = nil, nil
	for _, r := range d.Value.active() {
		if field, ready := r.field(s.site.Schema()); r.Scanning && ready {
			s.rollups, s.fields, editions[r.ID] = append(s.rollups, r), append(s.fields, field), r.BuildNumber
		}
	}
	if len(editions) > 0 && !alone {
		if index, _, err := s.site.Place(ctx); err != nil || index != 0 {
			return nil, err
		}
	}
	return editions, nil
}

// begin makes sure that whatever the scan misses is marked by its writer.
func (s *scan) begin(ctx context.Context, editions map[string]int64) (checkpoint, error) {
	var names []string
	for _, r := range s.rollups {
		names = append(names, r.Name)
	}
	if err := s.site.Announce(ctx, fmt.Sprint("began to build the rollups ", names)); err != nil {
		return checkpoint{}, err
	}
	if err := s.addListed(ctx, func() error { return s.post(ctx) }); err != nil {
		return checkpoint{}, err
	}
	histories, err := s.histories(ctx)
	return checkpoint{Editions: editions, Store: s.store.Name(), Spans: histories}, err
}

// addListed adds the keys that have buckets, since a series may have lost all its events. It calls then after each page.
func (s *scan) addListed(ctx context.Context, then func() error) error {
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

func (s *scan) histories(ctx context.Context) ([]driver.Span, error) {
	all, err := s.store.Split(ctx, buildParts)
	return slices.DeleteFunc(all, func(span driver.Span) bool { return span.Lookups }), err
}

// readOn scans until the next checkpoint is due. In a tracker it rests as long as it reads, to spare the store.
func (s *scan) readOn(ctx context.Context, at *checkpoint, alone bool) error {
	for start := time.Now(); len(at.Spans) > 0 && time.Since(start) < checkpointEvery && len(s.seen) < maxSeen; {
		began := time.Now()
		if err := s.yielding(ctx, func() error { _, err := s.readPage(ctx, at); return err }); err != nil {
			return err
		}
		if !alone {
			_ = periodic.Sleep(ctx, min(time.Since(began), time.Second))
		}
	}
	return s.post(ctx)
}

func (s *scan) readPage(ctx context.Context, at *checkpoint) (rows int, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	at.Spans[0].Since = s.site.Schema().Cutoff(time.Now())
	page, err := s.store.Scan(ctx, at.Spans[0], at.Cursor)
	if err != nil {
		return 0, fmt.Errorf("find the keys of the rollups in %s: %w", at.Spans[0].Name(), err)
	}
	for _, entry := range page.Entries {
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
	if at.Cursor = page.Next; page.Next == nil {
		at.Spans = at.Spans[1:]
	}
	return len(page.Entries), nil
}

func (s *scan) add(id, key string) {
	if !s.seen[seriesID{id, key}] {
		key = strings.Clone(key) // it may be a small part of a large event
		s.seen[seriesID{id, key}] = true
		s.found.add(id, key, allTime)
	}
}

func (s *scan) post(ctx context.Context) error {
	err := postCells(ctx, func() driver.Table { return s.table }, buildQueue, s.found.cells(time.Now()))
	s.flush()
	return err
}

// flush forgets the keys that were found, once they are dealt with.
func (s *scan) flush() {
	s.found = marks{}
	if len(s.seen) >= maxSeen {
		clear(s.seen)
	}
}

// finish records which rounds hold the marks of the scan.
func (s *scan) finish(ctx context.Context, scanned []rollup) error {
	return updateCatalog(ctx, s.table, func(c *catalog) error {
		needs := c.Queues[buildQueue].Open
		oldest, err := buildQueue.oldest(ctx, s.table, queue{Open: needs})
		if !oldest.IsZero() {
			needs++
		}
		for i, r := range c.Rollups {
			if slices.ContainsFunc(scanned, func(done rollup) bool { return done.ID == r.ID && done.BuildNumber == r.BuildNumber }) {
				c.Rollups[i].Scanning, c.Rollups[i].Needs = false, needs
			}
		}
		return err
	})
}
