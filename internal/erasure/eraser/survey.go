package eraser

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// fewUsers are surveyed whatever the throttle says, since somebody waits for them to be hidden.
	fewUsers = 100
	// briefTimeout is for a place that the survey can do without.
	briefTimeout = 5 * time.Second
)

// survey is what is stored of some users.
type survey struct {
	*run
	users []string
	since int64
	// show, if not nil, receives all that is found. The list then says which rows are erased.
	show func(Item) error
	list *erasure.List

	mu         sync.Mutex
	found      map[string]bool // by user
	later      map[events.Key]struct{}
	counts     map[string]int64 // by place
	statements []Statement
}

func (r *run) newSurvey(users []string, since int64) *survey {
	return &survey{run: r, users: users, since: since, found: map[string]bool{}, later: map[events.Key]struct{}{}, counts: map[string]int64{}}
}

// survey adds what every place has of some users to a receipt, and returns their events that are dated after since.
// It fails only if no store that holds every event has answered.
func (r *run) survey(ctx context.Context, users []string, since int64, receipt *Receipt, caller Request) (later map[events.Key]struct{}, err error) {
	if receipt.Users > fewUsers {
		r.throttle(ctx)
	}
	s := r.newSurvey(users, since)
	places := r.places()
	failures := make([]error, len(places))
	var searching sync.WaitGroup
	for i, p := range places {
		searching.Go(func() { failures[i] = r.attempt(p.name, func() error { return p.search(s, ctx) }) })
	}
	searching.Wait()
	if err := cmp.Or(ctx.Err(), s.requireAllEvents()); err != nil {
		return nil, err
	}
	for i, p := range places {
		outcome := receipt.outcome(p.name)
		outcome.Found += s.counts[p.name]
		if failures[i] != nil {
			outcome.Unsearched, outcome.Problem = true, Redact(failures[i], users...).Error()
		}
	}
	return s.later, s.tell(receipt, caller)
}

// requireAllEvents fails if a stored event with a later date may have been missed, since that would stay served.
func (s *survey) requireAllEvents() error {
	failure := func(place string) error {
		if err, failed := s.failures.Load(place); failed {
			return fmt.Errorf("search %s: %w", place, err.(error))
		}
		return nil
	}
	if err := failure(oldTablesName); err != nil && s.state.Authority() == composite.Old {
		return err
	}
	var failures error
	for _, store := range s.stores {
		if store.Complete {
			err := failure(store.Place)
			if err == nil {
				return nil
			}
			failures = errors.Join(failures, err)
		}
	}
	return failures
}

// tell passes on what names a user to the caller alone, and its sums to the receipt.
func (s *survey) tell(receipt *Receipt, caller Request) error {
	for _, user := range s.users {
		if !s.found[user] {
			receipt.NotFound++
			if caller.NotFound != nil {
				caller.NotFound(user)
			}
		}
	}
	if _, failed := s.failures.Load(oldTablesName); failed || len(s.statements) > 0 {
		receipt.addRemains("Rows in old tables are hidden, and stay until their owner deletes them. `tracker erase --dry-run` gives the DELETE statements again.")
	}
	slices.SortFunc(s.statements, func(a, b Statement) int { return cmp.Or(cmp.Compare(a.Server, b.Server), cmp.Compare(a.SQL, b.SQL)) })
	for _, statement := range s.statements {
		receipt.addTableRows(statement.Server+"/"+statement.Table, statement.Rows)
		if caller.Statement != nil {
			if err := caller.Statement(statement); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *survey) note(place, user string, count int64, rows []driver.Row) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.found[user] = true
	s.counts[place] += count
	for _, row := range rows {
		if row.Key.Time > s.since {
			s.later[row.Key.Floor()] = struct{}{}
		}
	}
}

func (s *survey) eachUser(ctx context.Context, search func(ctx context.Context, user string) error) error {
	return inParallel(ctx, len(s.users), func(ctx context.Context, next func() (int, bool)) error {
		for i, ok := next(); ok; i, ok = next() {
			if err := search(ctx, s.users[i]); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s *survey) searchStore(ctx context.Context, store Store) error {
	if err := store.check(ctx); err != nil {
		return err
	}
	timeout := briefTimeout
	if store.Complete {
		timeout = 3 * briefTimeout
	}
	return s.eachUser(ctx, func(ctx context.Context, user string) error {
		return s.eachPage(ctx, store, user, timeout, func(rows []driver.Row) error {
			s.note(store.Place, user, int64(len(rows)), rows)
			return s.showRows(store.Place, rows)
		})
	})
}

func (s *survey) searchOldTables(ctx context.Context) error {
	tables, err := s.listOldTables(ctx)
	if err != nil {
		return err
	}
	return s.eachUser(ctx, func(ctx context.Context, user string) error {
		for _, table := range tables {
			if err := s.searchOldTable(ctx, table, user); err != nil && !errors.Is(err, driver.ErrTableGone) {
				return fmt.Errorf("%s: %w", table.Name(), err)
			}
		}
		return nil
	})
}

func (s *survey) searchOldTable(ctx context.Context, table OldTable, user string) error {
	counting, cancel := context.WithTimeout(ctx, job.StepTimeout)
	defer cancel()
	sql, count, err := table.Deletion(counting, user)
	if err != nil || count == 0 {
		return cmp.Or(err, s.pacer.Wait(ctx, 1))
	}
	server, name, _ := strings.Cut(table.Name(), "/")
	s.note(oldTablesName, user, 0, nil)
	s.mu.Lock()
	s.statements = append(s.statements, Statement{Server: server, Table: name, Rows: count, SQL: sql})
	s.mu.Unlock()
	place := "old table " + table.Name()
	err = s.eachPage(ctx, table, user, job.StepTimeout, func(rows []driver.Row) error {
		count -= int64(len(rows))
		s.note(oldTablesName, user, 0, rows)
		return s.showRows(place, rows)
	})
	if err != nil || count <= 0 {
		return err
	}
	return s.showHeld(place, erasure.NewHeld(user, map[string]int64{"rows_that_are_not_events": count}))
}

func (s *survey) searchHolder(ctx context.Context, holder erasure.Holder) error {
	timeout := briefTimeout
	if s.show != nil { // an access request can do without no place
		timeout = holderTimeout
	} else if len(s.users) > fewUsers {
		timeout = job.StepTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return holder.Find(ctx, s.users, func(held erasure.Held) error {
		var rows []driver.Row
		if held.Row != nil {
			rows = append(rows, *held.Row)
		}
		s.note(holder.Name(), held.UserID, 1, rows)
		return s.showHeld(holder.Name(), held)
	})
}
