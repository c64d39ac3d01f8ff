package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/internal/app/check"
	"github.com/crossfade/crossfade/internal/config"
)

func (a *App) checkCommand() *cobra.Command {
	var full bool
	cmd := &cobra.Command{
		Use: "check", Short: "Look at the servers and old tables, and say what a migration would meet", Args: exactly(0),
		Long: "Look at the servers and old tables, say what a migration would meet, and propose a mapping for other tables.\n" +
			"It changes nothing, and works before init and with only SELECT. The exit code is 1 if something would fail.",
		Example: "  migrator check",
		RunE: a.onConfig(func(ctx context.Context, cfg *config.Config, _ []string) error {
			if cfg.MySQL == nil && cfg.Cassandra == nil && cfg.Kafka == nil {
				return errors.New(`the config names no server; start with mysql: {servers: [{name: main, dsn: "user:password@tcp(host:3306)/database"}]}`)
			}
			result, err := check.Run(ctx, cfg, full)
			if err != nil {
				return err
			}
			if result.Verdict == check.Failure {
				err = negative{errors.New("something would fail")}
			}
			return errors.Join(err, report(a, result, func() { a.printCheck(result) }))
		}),
	}
	cmd.Flags().BoolVar(&full, "full", false, "read every row for exact counts, not a sample")
	return cmd
}

func (a *App) printCheck(result check.Report) {
	counts := map[check.Level]int{}
	subject := ""
	for _, finding := range result.Findings {
		counts[finding.Level]++
		if finding.Subject != subject {
			subject = finding.Subject
			a.say("%s", printable(subject))
		}
		a.say("  %-8s %s: %s", finding.Level, finding.Topic, printable(finding.Text))
		for _, example := range finding.Examples {
			a.say("             %.400s", printable(example))
		}
		label := "fix:"
		for line := range strings.Lines(finding.Fix) {
			a.say("           %-4s %s", label, printable(strings.TrimSuffix(line, "\n")))
			label = ""
		}
	}
	if result.Estimate.Rows > 0 {
		a.say("\nexpected\n  %s", strings.Join(result.Estimate.Lines(), "\n  "))
	}
	if result.Proposal != "" {
		a.say("\n# Paste this at the end of the mysql section, correct the guesses, and check again:")
		for line := range strings.Lines(result.Proposal) {
			a.say("%s", printable(strings.TrimSuffix(line, "\n")))
		}
	}
	a.say("\n%d failures, %d warnings", counts[check.Failure], counts[check.Warning])
}
