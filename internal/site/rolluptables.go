package site

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/control"
	"github.com/crossfade/crossfade/internal/phase"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
)

const (
	tailEvery = 5 * time.Second
	// maxTailRows bounds the rows of a table that are kept in mind, so as not to mark the overlap of two tails again.
	maxTailRows = 100_000
)

// tailsAddress holds, by table, the repository.Mark up to which the rollups have heard of its rows.
var tailsAddress = repository.Address{Family: "rollups", Key: "tables"}

type tails struct {
	sync.Mutex
	seen map[string]map[events.Key]bool // by table
}

// WatchOldTables has the first of the trackers run MarkOldTables until ctx ends. It reports failures and goes on.
func (s *Session) WatchOldTables(ctx context.Context, report func(error)) {
	for len(s.OldTables) > 0 && control.Sleep(ctx, tailEvery) == nil {
		index, _, err := rollupSite{s}.Place(ctx)
		if err == nil && index == 0 {
			err = s.MarkOldTables(ctx)
		}
		if err != nil && ctx.Err() == nil {
			report(err)
		}
	}
}

// MarkOldTables tells the rollups of the rows that an application has added to its tables, while they read MySQL.
func (s *Session) MarkOldTables(ctx context.Context) (err error) {
	state := s.Member.State()
	if len(s.OldTables) == 0 || state.Authority() != composite.Old {
		return nil
	}
	if inUse, err := s.marked.Marker.InUse(ctx); !inUse {
		return err
	}
	s.tails.Lock()
	defer s.tails.Unlock()
	if s.tails.seen == nil {
		s.tails.seen = map[string]map[events.Key]bool{}
	}
	for _, table := range s.OldTables {
		if failure := s.markTail(ctx, state, table); failure != nil {
			err = errors.Join(err, fmt.Errorf("look for new rows in %s: %w", table.Name(), failure))
		}
	}
	return err
}

func (s *Session) markTail(ctx context.Context, state phase.State, table repository.ForeignTable) error {
	since, err := control.Load[repository.Mark](ctx, s.Control.Table(), tailsAddress, table.Name())
	if err != nil {
		return err
	}
	if since.Exists() {
		if changed, err := table.ChangedSince(ctx, since.Value); err != nil || !changed {
			return err
		}
	}
	next, err := table.Mark(ctx)
	if err != nil {
		return err
	}
	if since.Exists() {
		span, err := table.Tail(ctx, since.Value)
		if err == nil {
			err = s.markRows(ctx, s.Schema(state), span)
		} else if errors.Is(err, repository.ErrInvalid) { // with no increasing column, it waits for a backfill
			err = nil
		}
		if err != nil {
			return err
		}
	}
	_, err = since.Swap(ctx, next) // of two processes either may win: both have marked all that lies before their marks
	return err
}

func (s *Session) markRows(ctx context.Context, schema repository.Schema, span repository.Span) error {
	before, seen := s.tails.seen[span.Name()], map[events.Key]bool{}
	err := repository.EachPage(ctx, s.Sides[composite.Old], span, func(rows []repository.Entry) error {
		var entries []repository.Entry
		for _, row := range rows {
			key := row.Key
			if !before[key] {
				entries = schema.Place(entries, row.Row)
			}
			if len(seen) < maxTailRows {
				key.ID, key.UserID = strings.Clone(key.ID), strings.Clone(key.UserID) // or they would keep the whole row
				seen[key] = true
			}
		}
		return s.marked.Marker.Mark(ctx, entries)
	})
	if err == nil {
		s.tails.seen[span.Name()] = seen
	}
	return err
}
