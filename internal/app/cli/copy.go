package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository/composite"
)

type copyResult struct {
	job.Counts
	Verdict      string            `json:"verdict"`
	Verification reconcile.Verdict `json:"verification"`
}

func (a *App) copyCommand() *cobra.Command {
	var statePath string
	var again bool
	cmd := &cobra.Command{
		Use: "copy", Short: "Copy the old tables to Cassandra once, and check the copy", Args: exactly(0),
		Long: "Copy the old tables to Cassandra once, and check the copy. It needs only SELECT in MySQL, and no Kafka or tracker.\n" +
			"It resumes from its state file. The exit code is 1 if the copy differs or rows were quarantined.",
		Example: "  migrator copy --config clicks.yaml",
	}
	flags := newJobFlags(cmd)
	cmd.Flags().StringVar(&statePath, "state", "crossfade-copy.db", "the `file` that holds the checkpoints")
	cmd.Flags().BoolVar(&again, "again", false, "copy everything again, although a copy has finished")
	cmd.RunE = a.onConfig(func(ctx context.Context, cfg *config.Config, _ []string) error {
		s, err := site.OpenCopy(ctx, cfg, statePath, a.log)
		if err != nil {
			return err
		}
		defer s.Close()
		return a.copy(ctx, s, flags.worker(s, &a.line), again)
	})
	return cmd
}

func (a *App) copy(ctx context.Context, s *site.Site, worker *reconcile.Worker, again bool) (err error) {
	var result copyResult
	if result.Counts, err = worker.Backfill(ctx, composite.New, again); err != nil {
		return err
	}
	result.Verification, err = worker.Verify(ctx, reconcile.VerifyOptions{Repair: true, Shared: true, Found: func(f reconcile.Finding) error {
		if !f.Repaired {
			a.say("%s", findingLine(f))
		}
		return nil
	}})
	if err != nil {
		return err
	}
	state, err := s.Control.State(ctx)
	if err != nil {
		return err
	}
	if err := reconcile.Quarantined(ctx, s.Control, state, a.sayRejected); err != nil {
		return err
	}
	result.Verdict = result.Verification.Verdict
	if result.Verdict != reconcile.Equal {
		err = negative{errors.New("the copy differs from the tables")}
	} else if rows := state.Quarantine.Rows; rows > 0 {
		err = negative{fmt.Errorf("%d rows cannot be events and were not copied: fix them, or leave them out with `where`", rows)}
	}
	return errors.Join(err, report(a, result, func() {
		a.say("copied: %s\n%s: %s", result.Counts, result.Verdict, result.Verification)
		if deleted := result.Verification.Deleted; deleted > 0 {
			a.say("%d rows were deleted from their tables, so their copies are hidden and kept", deleted)
		}
		a.sayPurges(result.Verification)
		if err == nil {
			a.sayNext("to serve the copy, remove the mysql section from the config, and run `migrator init` and `tracker serve`")
		}
	}))
}
