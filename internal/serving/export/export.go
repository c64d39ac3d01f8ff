// Package export writes a whole store as JSON Lines, by user and newest first, so that equal stores give equal files.
package export

import (
	"bufio"
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/corrections"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/driver"
)

const scanners = 4

// Write exports the events that q's period, type and AllVersions select.
// An event's rows may lie on several servers, so they are sorted first, in temporary files if they are many.
func Write(ctx context.Context, w io.Writer, store driver.Store, notes *corrections.Notes, schema driver.Schema, q repository.Query) error {
	sorted := &sorter{runBytes: runBytes}
	defer sorted.close()
	if err := scan(ctx, store, notes, schema, q, sorted); err != nil {
		return err
	}
	out := bufio.NewWriterSize(w, 1<<16)
	resolver := driver.Resolver{AllVersions: q.AllVersions}
	err := sorted.each(func(r *record) error {
		if !resolver.Visible(&driver.Row{Key: r.Key, Type: r.Type, Retracted: r.Retracted}) || len(r.Line) == 0 {
			return nil
		}
		if _, err := out.Write(r.Line); err != nil {
			return err
		}
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	return out.Flush()
}

func scan(ctx context.Context, store driver.Store, notes *corrections.Notes, schema driver.Schema, q repository.Query, sorted *sorter) error {
	period, err := q.Period(schema.Cutoff(time.Now()))
	if err != nil {
		return err
	}
	spans, err := store.Split(ctx, scanners)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(scanners)
	for _, span := range slices.DeleteFunc(spans, func(span driver.Span) bool { return span.Lookups }) {
		span.Since = schema.Cutoff(time.Now())
		group.Go(func() error {
			return driver.EachPage(ctx, store, span, func(entries []driver.Entry) error {
				replaced, err := replacedAmong(ctx, notes, q, entries)
				if err != nil {
					return err
				}
				var records []record
				for _, entry := range entries {
					if !period.Contains(entry.Key) || replaced[entry.Row] {
						continue
					}
					if err := entry.Readable(store.Name()); err != nil {
						return err
					}
					records = append(records, newRecord(entry.Row, q.Type == "" || q.Type == entry.Type))
				}
				mu.Lock()
				defer mu.Unlock()
				return sorted.add(records)
			})
		})
	}
	return group.Wait()
}

// replacedAmong returns the rows of old tables that must be left out, though they may have no marker.
func replacedAmong(ctx context.Context, notes *corrections.Notes, q repository.Query, entries []driver.Entry) (map[*driver.Row]bool, error) {
	if q.AllVersions {
		return nil, nil
	}
	rows := make([]*driver.Row, len(entries))
	for i, entry := range entries {
		rows[i] = entry.Row
	}
	return notes.Replaced(ctx, rows)
}

// record is a row to be sorted. One that the query excludes has no Line, but may still replace an event's earlier versions.
type record struct {
	Key       events.Key
	Type      string
	Retracted bool
	Line      []byte
}

func newRecord(row *driver.Row, wanted bool) record {
	r := record{Key: row.Key, Type: strings.Clone(row.Type), Retracted: row.Retracted}
	// The texts may share memory with the whole page that they were read in.
	r.Key.ID, r.Key.UserID = strings.Clone(r.Key.ID), strings.Clone(r.Key.UserID)
	if wanted && !row.Key.Marker {
		event := row.Event()
		size := 128 + len(event.ID) + len(event.UserID) + len(event.Type) + len(event.Attributes.JSON())
		r.Line = append(event.AppendJSON(make([]byte, 0, size)), '\n')
	}
	return r
}

func (r *record) compare(other *record) int {
	if byUser := strings.Compare(r.Key.UserID, other.Key.UserID); byUser != 0 {
		return byUser
	}
	return other.Key.Compare(r.Key)
}
