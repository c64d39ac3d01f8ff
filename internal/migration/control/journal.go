package control

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/period"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

var journalAddress = family.WriteJournal.Row("")

const (
	// journalListTTL is how long a writer may use the list of open journals before it reads that again.
	journalListTTL = 250 * time.Millisecond
	// liveMargin is added around the time of a live event, so that live traffic changes a journal only that often.
	liveMargin = int64(5 * time.Second / time.Microsecond)
)

// journal holds the times of the events that were acknowledged while a verification was open. It tells a command
// which resumes that verification which events the earlier scans may have missed. Its field is the ID of the job's plan.
type journal struct {
	Job     string     `json:"job"`
	Periods period.Set `json:"periods"`
}

// keepsJournals is false where writes must not depend on the control table. Little is lost there: Cassandra is the
// source, and finds the events of a period only by a whole scan.
func keepsJournals(state phase.State) bool { return state.Rung.Writes(composite.Old) }

func allKeepJournals(leases []Lease) bool {
	return !slices.ContainsFunc(leases, func(lease Lease) bool { return !lease.Journals })
}

// OpenJournal starts a plan's journal, unless some writer would not keep it. Any write that the journal will lack is
// in the stores when it returns.
func (c *Control) OpenJournal(ctx context.Context, state phase.State, job, planID string) error {
	if !keepsJournals(state) {
		return nil
	}
	if _, err := document.New[journal](c.table, journalAddress, planID).Swap(ctx, journal{Job: job}); err != nil {
		return err
	}
	leases, err := c.Leases(ctx)
	switch {
	case err != nil || len(leases) == 0:
		return err
	case !allKeepJournals(leases):
		return c.CloseJournals(ctx, job, func(id string) bool { return id == planID })
	default:
		return periodic.Sleep(ctx, journalListTTL+journalListTTL/5) // clocks may run at different rates
	}
}

// ReadJournal returns the times of the events that were acknowledged since a plan began, or else why they are not known.
func (c *Control) ReadJournal(ctx context.Context, state phase.State, planID string) (written period.Set, unknown string, err error) {
	if !keepsJournals(state) {
		return nil, "in this phase, writers keep no record of what they have written since", nil
	}
	leases, err := c.Leases(ctx)
	if err != nil {
		return nil, "", err
	}
	d, err := document.Load[journal](ctx, c.table, journalAddress, planID)
	if err == nil && (!d.Exists() || !allKeepJournals(leases)) {
		unknown = "an earlier release has taken part, which keeps no record of what is written meanwhile"
	}
	return d.Value.Periods, unknown, err
}

// CloseJournals removes the journals of the chosen plans of a job.
func (c *Control) CloseJournals(ctx context.Context, job string, chosen func(planID string) bool) error {
	all, err := document.LoadAll[journal](ctx, c.table, journalAddress)
	if err != nil {
		return err
	}
	remove := func([]byte) ([]byte, error) { return nil, nil }
	for _, d := range all {
		if d.Value.Job != job || !chosen(d.Field) {
			continue
		}
		if err := document.UpdateCell(ctx, c.table, journalAddress, d.Field, 0, remove); err != nil {
			return err
		}
	}
	return nil
}

// Journaled returns a store whose writes succeed only once every open journal covers them.
func (m *Member) Journaled(store driver.ReadWriter) driver.ReadWriter {
	return &journaled{ReadWriter: store, member: m}
}

type journaled struct {
	driver.ReadWriter
	member *Member

	mu     sync.Mutex
	open   []*document.Document[journal]
	listed time.Time // when the read of open began
}

func (j *journaled) Put(ctx context.Context, batch driver.Batch) error {
	if err := j.ReadWriter.Put(ctx, batch); err != nil || !keepsJournals(j.member.State()) {
		return err
	}
	if err := j.record(ctx, batch, time.Now()); err != nil {
		return fmt.Errorf("record a write for the verifier: %w", err)
	}
	return nil
}

func (j *journaled) record(ctx context.Context, batch driver.Batch, stored time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, AttemptTimeout)
	defer cancel()
	j.mu.Lock()
	defer j.mu.Unlock()
	if stored.Sub(j.listed) > journalListTTL {
		start := time.Now()
		open, err := document.LoadAll[journal](ctx, j.member.control.table, journalAddress)
		if err != nil {
			return err
		}
		j.open = open
		j.listed = start
	}
	for _, d := range j.open {
		if err := extend(ctx, d, batch); err != nil {
			j.listed = time.Time{} // d now holds periods that may not be stored, so the next write must read it again
			return err
		}
	}
	return nil
}

// extend makes a journal cover a batch, unless it has been closed.
func extend(ctx context.Context, d *document.Document[journal], batch driver.Batch) error {
	return d.Update(ctx, func(j *journal) error {
		lacking := uncovered(j.Periods, batch)
		if !d.Exists() || len(lacking) == 0 {
			return document.ErrUnchanged
		}
		j.Periods = j.Periods.Union(lacking)
		return nil
	})
}

func uncovered(covered period.Set, batch driver.Batch) (lacking period.Set) {
	now := time.Now()
	for _, entry := range batch.Changed() {
		switch at := entry.Key.Time; {
		case !entry.Partition.IsHistory() || covered.Contains(at):
		case period.IsLive(at, now):
			lacking = append(lacking, period.Period{at - liveMargin, at + liveMargin})
		default:
			lacking = append(lacking, period.Period{at, at})
		}
	}
	return lacking
}
