package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/internal/phase"
	"github.com/crossfade/crossfade/internal/reconcile"
	"github.com/crossfade/crossfade/internal/site"
	"github.com/crossfade/crossfade/repository/composite"
)

// jobFlags holds the flags that all long jobs share.
type jobFlags struct{ lanes uint }

func newJobFlags(cmd *cobra.Command) *jobFlags {
	f := &jobFlags{}
	cmd.Flags().UintVar(&f.lanes, "workers", reconcile.DefaultLanes, "ranges that this process works on at once")
	return f
}

func (f *jobFlags) worker(s *site.Site, line *statusLine) *reconcile.Worker {
	worker := s.Worker()
	worker.Lanes, worker.Report = int(f.lanes), line.jobReporter()
	return worker
}

type backfillResult struct {
	reconcile.Counts
	Indexes  []string `json:"indexes,omitempty"`
	DebtPaid int64    `json:"debt_paid"`
	Next     string   `json:"next,omitempty"`
}

func (a *App) backfillCommand() *cobra.Command {
	var reverse, again bool
	cmd := &cobra.Command{
		Use: "backfill", Short: "Copy the events that Cassandra lacks, and build new indexes", Args: exactly(0),
		Long: "Copy the events that Cassandra lacks, pay its debt, and build new indexes.\n" +
			"It resumes where it stopped, and processes on any number of machines share the work.",
		Example: "  migrator backfill\n  migrator backfill --reverse",
	}
	flags := newJobFlags(cmd)
	cmd.Flags().BoolVar(&reverse, "reverse", false, "copy from Cassandra to MySQL, first resuming writes to MySQL: the way back from cassandra")
	cmd.Flags().BoolVar(&again, "again", false, "copy everything again, although a backfill has finished")
	cmd.RunE = a.onSite(checked, false, func(ctx context.Context, s *site.Site, state phase.State, _ []string) error {
		line := a.newStatusLine()
		result, err := a.backfill(ctx, s, flags.worker(s, line), state, reverse, again)
		if line.clear(); err != nil {
			return err
		}
		result.Next = next(ctx, s)
		return report(a, result, func() {
			a.say("%s", result.Counts)
			a.sayNext(result.Next)
		})
	})
	return cmd
}

func (a *App) backfill(ctx context.Context, s *site.Site, worker *reconcile.Worker, state phase.State, reverse, again bool) (result backfillResult, err error) {
	target := composite.New
	if reverse {
		target = composite.Old
	}
	if reverse && state.Rung == phase.Cassandra {
		request := s.Request(phase.Move{To: phase.At(phase.AllReads)}, "backfill --reverse")
		request.From = &state.Position
		if _, err := s.Control.Move(ctx, request); err != nil {
			return result, err
		}
		a.say("trackers write to MySQL again, and still read from Cassandra")
	}
	if result.Indexes, result.Counts, err = worker.BuildIndexes(ctx); err != nil {
		return result, err
	}
	if len(result.Indexes) > 0 {
		a.say("built the index %s", strings.Join(result.Indexes, ", "))
	}
	done := state.Evidence(target).IsBackfilled() && !again
	counts, err := worker.Backfill(ctx, target, again)
	var refusal *phase.Refusal
	switch {
	case len(result.Indexes) > 0 && errors.As(err, &refusal) && !(state.Rung.Writes(composite.Old) && state.Rung.Writes(composite.New)):
		return result, nil // with one store written, the indexes were all there was to do
	case err != nil:
		return result, err
	case !done || len(result.Indexes) == 0:
		result.Counts = counts
	}
	if done && len(result.Indexes) == 0 {
		a.say("%s was already backfilled, with the totals below; --again copies everything again", phase.StoreName(target))
	}
	if result.DebtPaid, err = worker.PayDebt(ctx, state); err != nil {
		return result, fmt.Errorf("the copy is done, but not the debt: %w", err)
	}
	return result, nil
}
