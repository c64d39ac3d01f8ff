package cli

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
)

// Verifier is the program that compares the stores.
func Verifier(a *App) *cobra.Command {
	return group("verifier", "Compare a site's stores, and repair them", a.verifyCommand(), a.verifyUserCommand(), a.keptCommand())
}

func (a *App) verifyCommand() *cobra.Command {
	var options reconcile.VerifyOptions
	cmd := &cobra.Command{
		Use: "run", Short: "Compare every event and lookup entry of the stores, under live traffic", Args: exactly(0),
		Long: "Compare every event and lookup entry of the stores, and list each event that differs.\n" +
			"It resumes if it can tell what was written meanwhile, and processes on any number of machines share the work.\n" +
			"The exit code is 0 if they are equal, 1 if they differ, and 2 if not all could be read.",
		Example: "  verifier run --repair",
		PreRunE: func(*cobra.Command, []string) error {
			if options.Prune && !options.Repair {
				return errors.New("--prune needs --repair")
			}
			if options.Restore && (!options.Repair || options.Prune) {
				return errors.New("--restore needs --repair, and cannot be combined with --prune")
			}
			return nil
		},
	}
	flags := newJobFlags(cmd)
	cmd.Flags().BoolVar(&options.Repair, "repair", false, "rewrite what is missing, altered or changed, hide the copies of deleted rows, and remove stale lookup entries")
	cmd.Flags().BoolVar(&options.Changes, "changes", false, "check only the rows of old tables that have changed since the last verification began")
	cmd.Flags().BoolVar(&options.Prune, "prune", false, "with --repair, destroy the extra rows that it finds, which may be an event's last copy")
	cmd.Flags().BoolVar(&options.Restore, "restore", false, "with --repair, copy to MySQL the events that only Cassandra has")
	// The stores are not checked on opening, so that one which is down gives the verdict incomplete.
	cmd.RunE = a.onSite((*site.Site).Open, false, func(ctx context.Context, s *site.Site, state phase.State, _ []string) error {
		out := &findingPrinter{App: a, out: bufio.NewWriter(a.Out)}
		options.Found = out.print
		worker := flags.worker(s, &a.line)
		verdict := reconcile.Verdict{Verdict: reconcile.Unverified}
		err := s.Control.CheckHosts(ctx, state)
		if err == nil {
			verdict, err = worker.Verify(ctx, options)
		}
		a.line.clear()
		differs := errors.New("the stores differ")
		if err == nil && !options.Changes {
			out.rollups, err = s.VerifyRollups(ctx, worker, options.Repair)
		}
		if out.rollups != nil && out.rollups.Verdict != reconcile.Equal && verdict.Verdict == reconcile.Equal {
			verdict.Verdict = out.rollups.Verdict
			differs = errors.New("the rollups differ from the events")
		}
		command := verdict.Next()
		switch {
		case err != nil:
			command = ""
		case verdict.Verdict == reconcile.Equal:
			command = next(ctx, s)
		}
		if err == nil && verdict.Verdict == reconcile.Differs {
			err = negative{differs}
		}
		return errors.Join(err, out.finish(verdict, command))
	})
	return cmd
}

// findingPrinter streams findings, also within the one JSON object, as there may be more than memory holds.
type findingPrinter struct {
	*App
	out     *bufio.Writer
	count   int
	rollups *rollup.Verification
}

func (p *findingPrinter) print(f reconcile.Finding) error {
	p.count++
	if p.json {
		separator := ","
		if p.count == 1 {
			separator = `{"findings":[`
		}
		encoded, err := json.Marshal(f)
		fmt.Fprintf(p.out, "%s%s", separator, encoded)
		return err
	}
	_, err := fmt.Fprintln(p.out, findingLine(f))
	return err
}

func findingLine(f reconcile.Finding) string {
	outcome := ""
	switch {
	case f.Kept:
		outcome = ": deleted from its table, so hidden and kept"
	case f.Repaired:
		outcome = ": repaired"
	case f.Deleted:
		outcome = ": deleted from its table"
	case f.NeedsPrune:
		outcome = ": kept, as it may be the last copy"
	}
	details := f.Places
	if f.Kind == reconcile.Changed {
		details = f.Fields
	}
	return fmt.Sprintf("%s in %s: user %q, id %q, v%d at %s (%s)%s",
		f.Kind, f.Store, f.UserID, f.ID, f.Version, f.Time.Format(time.RFC3339Nano), printable(strings.Join(details, ", ")), outcome)
}

// sayPurges proposes purged_after where deleted rows look like a purge.
func (a *App) sayPurges(verdict reconcile.Verdict) {
	for _, purge := range verdict.Purges {
		a.say("%s", printable(purge.String()))
	}
}

func (p *findingPrinter) finish(verdict reconcile.Verdict, next string) error {
	if !p.json {
		if err := p.out.Flush(); err != nil || verdict.Source == "" {
			return err
		}
		what := verdict.Target + " against " + verdict.Source
		if verdict.Changes != nil {
			what = "the copies of the old tables' rows that have changed"
		} else if len(verdict.Pods) > 0 {
			what = "the pods that serve"
		} else if verdict.Source == verdict.Target {
			what = "the lookups and corrections of " + verdict.Source + ", the only store that is written"
		}
		if verdict.OldTables {
			what += ", and the copies against the old tables"
		}
		p.say("%s: %s\n%s", verdict.Verdict, what, verdict)
		for _, pod := range verdict.Pods {
			p.say("pod %s (%s): %s", pod.Pod, pod.State, pod.Verdict)
		}
		p.sayPurges(verdict)
		if p.rollups != nil {
			p.sayRollupVerdict(p.rollups)
		}
		p.sayNext(next)
		return nil
	}
	p.reported = true
	encoded, err := json.Marshal(struct {
		reconcile.Verdict
		Rollups *rollup.Verification `json:"rollups,omitempty"`
		Next    string               `json:"next,omitempty"`
	}{verdict, p.rollups, next})
	if err != nil {
		return err
	}
	if p.count == 0 {
		fmt.Fprint(p.out, `{"findings":[`)
	}
	fmt.Fprintf(p.out, "],%s\n", encoded[1:])
	return p.out.Flush()
}
