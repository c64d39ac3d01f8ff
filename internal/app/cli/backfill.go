package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/time/rate"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository/composite"
)

type backfillResult struct {
	job.Counts
	// Partial is set if --servers or --tables left ranges undone.
	Partial  bool     `json:"partial,omitempty"`
	Indexes  []string `json:"indexes,omitempty"`
	DebtPaid int64    `json:"debt_paid"`
	// Changes counts the inserts, updates and deletes that were applied from binary logs during --follow.
	Changes int64  `json:"changes,omitempty"`
	Next    string `json:"next,omitempty"`
}

// backfill is one run of the command.
type backfill struct {
	*App
	reverse, again, follow bool
	servers, tables        []string

	site   *site.Site
	worker *reconcile.Worker
	result backfillResult
}

func (a *App) backfillCommand() *cobra.Command {
	b := &backfill{App: a}
	cmd := &cobra.Command{
		Use: "backfill", Short: "Copy the events that Cassandra lacks, and build new indexes", Args: exactly(0),
		Long: "Copy the events that Cassandra lacks, pay its debt, and build new indexes.\n" +
			"It resumes where it stopped, and processes on any number of machines share the work.",
		Example: "  migrator backfill --servers east --rate 20000\n  migrator backfill --follow\n  migrator backfill --reverse",
	}
	flags := newJobFlags(cmd)
	cmd.Flags().BoolVar(&b.reverse, "reverse", false, "copy from Cassandra to MySQL, first resuming writes to MySQL: the way back from cassandra")
	cmd.Flags().BoolVar(&b.again, "again", false, "copy everything again, although a backfill has finished")
	cmd.Flags().BoolVar(&b.follow, "follow", false, "then keep following the old tables' changes, as trackers do")
	cmd.Flags().StringSliceVar(&b.servers, "servers", nil, "copy only from these MySQL `servers`")
	cmd.Flags().StringSliceVar(&b.tables, "tables", nil, "copy only these `tables`; ours is "+site.OwnTable)
	cmd.MarkFlagsMutuallyExclusive("reverse", "follow", "servers")
	cmd.MarkFlagsMutuallyExclusive("reverse", "follow", "tables")
	cmd.RunE = a.onSite(checked, false, func(ctx context.Context, s *site.Site, state phase.State, _ []string) error {
		b.site = s
		b.worker = flags.worker(s, &a.line)
		err := b.run(ctx, state)
		b.result.Partial = errors.Is(err, job.ErrPartial)
		if err != nil && !b.result.Partial {
			return err
		}
		b.result.Next = next(ctx, s)
		return report(a, b.result, func() {
			a.say("%s", reconcile.Followed{Counts: b.result.Counts, Changes: b.result.Changes})
			if b.result.Partial {
				a.say("%s", err)
			}
			a.sayNext(b.result.Next)
		})
	})
	return cmd
}

func (b *backfill) run(ctx context.Context, state phase.State) (err error) {
	if b.follow && b.worker.Tables == nil {
		return errors.New("--follow is for old tables, and the config has no mysql.tables")
	}
	filter, err := only(b.site, state, b.servers, b.tables)
	if err != nil {
		return err
	}
	if state.Rung > phase.MySQL {
		if err := b.site.Pods.Check(ctx, state, b.site.Sides[composite.New]); err != nil {
			return err
		}
	}
	if b.reverse && state.Rung == phase.Cassandra {
		request := b.site.Request(phase.Move{To: phase.At(phase.AllReads)}, "backfill --reverse")
		request.From = &state.Position
		if _, err := b.site.Control.Move(ctx, request); err != nil {
			return err
		}
		state.Position = request.To
		b.say("trackers write to MySQL again, and still read from Cassandra")
	}
	if b.follow { // the log may be gone by the end of a long copy
		stop := periodic.Start(ctx, b.worker.LogTasks(periodic.Warner(b.log, "following"))...)
		defer stop()
	}
	if b.result.Indexes, b.result.Counts, err = b.worker.BuildIndexes(ctx); err != nil {
		return err
	}
	if len(b.result.Indexes) > 0 {
		b.say("built the index %s", strings.Join(b.result.Indexes, ", "))
		if !b.follow && (!state.Rung.Writes(composite.Old) || !state.Rung.Writes(composite.New)) {
			return nil
		}
	}
	b.worker.Only = filter
	if err := b.copy(ctx, state); err != nil {
		return err
	}
	if b.result.DebtPaid, err = b.worker.PayDebt(ctx, state); err != nil {
		return fmt.Errorf("the copy is done, but not the debt: %w", err)
	}
	if b.follow {
		return b.keepFollowing(ctx)
	}
	return nil
}

func (b *backfill) copy(ctx context.Context, state phase.State) error {
	target := composite.New
	if b.reverse {
		target = composite.Old
	}
	done := state.Evidence(target).IsBackfilled() && !b.again
	if done && b.follow { // following is the cheap way to catch up
		return nil
	}
	if done && !b.reverse && b.worker.Tables != nil && !state.Retired {
		alone, err := b.worker.CopyAlone(ctx)
		if len(alone.Tables) > 0 || err != nil || state.Rung == phase.Cassandra {
			b.sayAlone(alone, err)
			return err
		}
	}
	worked := false
	show := b.worker.Report
	b.worker.Report = func(progress job.Progress) {
		worked = true
		show(progress)
	}
	counts, err := b.worker.Backfill(ctx, target, b.again)
	if worked || len(b.result.Indexes) == 0 {
		b.result.Counts = counts
	}
	if err == nil && !worked && len(b.result.Indexes) == 0 {
		b.say("%s was already backfilled, with the totals below; --again copies everything again", phase.StoreName(target))
	}
	return err
}

func (b *backfill) sayAlone(alone reconcile.CopiedAlone, err error) {
	b.result.Add(alone.Counts)
	if len(alone.Tables) > 0 {
		b.say("%s", alone)
	} else if err == nil {
		b.say("no old table waits to be copied; `migrator backfill --reverse` starts the way back")
	}
}

func (b *backfill) keepFollowing(ctx context.Context) error {
	b.line.clear()
	b.say("following the old tables until interrupted")
	var said []phase.Blocker
	sometimes := rate.Sometimes{Interval: 30 * time.Second}
	totals, err := b.worker.Follow(ctx, func(now reconcile.Followed, err error) {
		if err != nil {
			sometimes.Do(func() {
				b.line.clear()
				b.log.Warn("not keeping up", "error", err)
			})
		}
		for _, blocker := range now.Unfollowable {
			if !slices.Contains(said, blocker) {
				b.say("%s\n  next: %s", blocker.Reason, blocker.Next)
				said = append(said, blocker)
			}
		}
		b.line.show(func() string { return "following: " + now.String() })
	})
	b.result.Add(totals.Counts)
	b.result.Changes = totals.Changes
	return err
}
