package reconcile

import (
	"context"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// restPerScan is how many times as long as a survey took this process waits before the next, since drops may come often.
const restPerScan = 10

// dropNarrower runs a vanished.Survey over Cassandra's histories whenever one is due.
type dropNarrower struct {
	*Worker
	restUntil time.Time
}

func (n *dropNarrower) run(ctx context.Context, state phase.State) error {
	began := time.Now()
	if began.Before(n.restUntil) {
		return nil
	}
	survey, err := n.Vanished().NewSurvey(ctx)
	if survey == nil {
		return err
	}
	if all, err := n.showsAllCopies(ctx, state); !all {
		return err
	}
	defer func() { n.restUntil = time.Now().Add(restPerScan * time.Since(began)) }()
	store := n.Stores[composite.New]
	spans, err := store.Split(ctx, 1)
	if err != nil {
		return err
	}
	spans = slices.DeleteFunc(spans, func(span driver.Span) bool { return span.Lookups })
	for i := range spans {
		spans[i].Since = n.Schema(state).Cutoff(began)
	}
	yielding := *n.Worker
	yielding.Limits = DefaultLimits
	var scanner job.Scanner
	stop := scanner.Obey(ctx, yielding.pace())
	defer stop()
	err = scanner.Scan(ctx, store, spans, job.WindowRows, func(ctx context.Context, w job.Window) error { return n.add(ctx, survey, w.Entries) })
	if err != nil {
		return err
	}
	if all, err := n.showsAllCopies(ctx, state); !all {
		return err
	}
	return survey.Finish(ctx)
}

// showsAllCopies is false if a job or a pod may yet bring copies of dropped rows, or a pod was lost since a state.
func (n *dropNarrower) showsAllCopies(ctx context.Context, since phase.State) (bool, error) {
	state, err := n.Control.State(ctx)
	if err != nil || state.Losses != since.Losses || len(state.PodsIn(phase.Serving)) < len(state.Pods) {
		return false, err
	}
	copying, err := openJobs(ctx, n.Control.Table(), func(p plan) bool { return !p.Verifies && state.Honours(p.FencingToken) == nil })
	return err == nil && len(copying) == 0, err
}

// add leaves out the rows that have just been deleted or moved, whose copies the follower is about to remove.
func (n *dropNarrower) add(ctx context.Context, survey *vanished.Survey, entries []driver.Entry) error {
	rows := make([]*driver.Row, len(entries))
	for i, entry := range entries {
		rows[i] = entry.Row
	}
	rows, err := survey.Vanished(ctx, rows)
	if err != nil || len(rows) == 0 {
		return err
	}
	if err := n.AwaitFollowers(ctx); err != nil {
		return err
	}
	slices.SortFunc(rows, func(a, b *driver.Row) int { return b.Key.Compare(a.Key) })
	for _, row := range rows {
		if !survey.Matters(row) {
			continue
		}
		served, err := n.Stores[composite.New].Read(ctx, driver.History(row.Key.UserID), driver.Only(row.Key))
		if err != nil {
			return err
		}
		if len(served.Rows) > 0 {
			survey.Add(row)
		}
	}
	return nil
}
