// Package cli holds the three commands' flags, output and exit codes.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/app/tracker"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/autopilot"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/serving/advice"
)

// Exit codes.
const (
	ExitDone    = 0 // done, or equal
	ExitRefused = 1 // refused, or differs
	ExitFailed  = 2 // could not run
)

// App is one run of a command.
type App struct {
	In       io.Reader
	Out, Err io.Writer

	configPath string
	json       bool
	logFormat  string
	reported   bool // the one JSON object has been printed
	log        *slog.Logger
	line       statusLine // report clears it, and so does the end of the run
}

// Program builds the command tree of one binary.
type Program func(*App) *cobra.Command

// Main runs a program as the process. The first interrupt lets it finish cleanly, and a second ends it.
func Main(program Program, memory int64) int {
	tuneMemory(memory)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return (&App{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}).Run(ctx, program, os.Args[1:])
}

// Run runs a program and returns its exit code.
func (a *App) Run(ctx context.Context, program Program, args []string) int {
	root := program(a)
	root.SilenceErrors, root.SilenceUsage = true, true
	root.Version = fmt.Sprintf("%s %s %s/%s", tracker.Version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
	root.PersistentPreRunE = func(*cobra.Command, []string) error { return a.openLog() }
	root.PersistentFlags().StringVar(&a.configPath, "config", "", "config `file` (default $CROSSFADE_CONFIG, then crossfade.yaml)")
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print JSON")
	root.PersistentFlags().StringVar(&a.logFormat, "log-format", cmp.Or(os.Getenv(logFormatVariable), textLog),
		"the `format` of standard error: text or json; also $"+logFormatVariable)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\nsee `%s --help`", err, cmd.CommandPath())
	})
	root.SetArgs(args)
	root.SetOut(a.Out)
	root.SetErr(a.Err)
	err := root.ExecuteContext(ctx)
	a.line.clear()
	if err == nil {
		return ExitDone
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		err = errors.New("interrupted; running it again is safe")
	}
	if a.log != nil && a.logFormat == jsonLog {
		a.log.Error("the command failed", "error", err)
	} else {
		fmt.Fprintf(a.Err, "%s: %s\n", root.Name(), advice.Add(err.Error()))
	}
	return a.fail(err)
}

// negative is a command's answer of no, such as "the stores differ". It gives ExitRefused, where a failure gives ExitFailed.
type negative struct{ error }

func (a *App) fail(err error) int {
	failure := struct {
		Error    string          `json:"error"`
		Blockers []phase.Blocker `json:"blockers,omitempty"`
		Next     string          `json:"next,omitempty"`
	}{Error: advice.Add(err.Error())}
	code := ExitRefused
	if blockers := advice.Blockers(err); blockers != nil {
		failure.Blockers, failure.Next = blockers, blockers[0].Next
	} else if stopped, ok := errors.AsType[*autopilot.Stopped](err); ok {
		failure.Next = stopped.Next
	} else if !errors.As(err, &negative{}) {
		code = ExitFailed
	}
	if a.json && !a.reported {
		_ = printJSON(a.Out, failure)
	}
	return code
}

// exactly checks a command's arguments, and shows its usage if they are wrong.
func exactly(count int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != count {
			return fmt.Errorf("got %d arguments; usage: %s", len(args), cmd.UseLine())
		}
		return nil
	}
}

// group makes a command that only holds others, and fails on one that it does not know.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}

func timeFlag(cmd *cobra.Command, t *time.Time, name, usage string) {
	cmd.Flags().Func(name, usage, func(text string) (err error) {
		*t, err = events.ParseTime(text)
		return err
	})
}

// The garbage collector's targets for a process. Little of that memory is live, so collecting only near the target takes
// much less CPU than Go's default. A job has more batches in flight than a tracker.
const (
	TrackerMemory = 200 << 20
	JobMemory     = 400 << 20
)

// tuneMemory leaves alone what the environment sets.
func tuneMemory(target int64) {
	if os.Getenv("GOMEMLIMIT") == "" && os.Getenv("GOGC") == "" {
		debug.SetMemoryLimit(target)
		debug.SetGCPercent(400)
	}
}

// siteFunc is the body of a command that works on a site.
type siteFunc func(ctx context.Context, s *site.Site, state phase.State, args []string) error

// opener opens as much of a site as a command needs.
type opener func(*site.Site, context.Context) (phase.State, error)

// checked is the opener of jobs, which need every store.
func checked(s *site.Site, ctx context.Context) (phase.State, error) {
	state, err := s.Open(ctx)
	if err != nil {
		return state, err
	}
	return state, s.Control.CheckHosts(ctx, state)
}

// onConfig returns the RunE of a command that needs the config.
func (a *App) onConfig(run func(ctx context.Context, cfg *config.Config, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		cfg, err := config.Load(a.configPath)
		if err != nil {
			return err
		}
		return run(cmd.Context(), cfg, args)
	}
}

// onSite returns a command's RunE. Unless create is set, it does not make a new embedded store.
func (a *App) onSite(open opener, create bool, run siteFunc) func(*cobra.Command, []string) error {
	return a.onConfig(func(ctx context.Context, cfg *config.Config, args []string) error {
		if _, err := os.Stat(cfg.Embedded.Path); !create && cfg.MySQL == nil && cfg.Cassandra == nil && errors.Is(err, os.ErrNotExist) {
			return fmt.Errorf("no store is configured, and there is no embedded one at %s: pass --config, or start with `tracker serve` or `tracker import`", cfg.Embedded.Path)
		}
		stores, err := site.OpenStores(cfg)
		if err != nil {
			return err
		}
		defer stores.Close()
		s := site.New(cfg, stores, a.log)
		var state phase.State
		if open != nil {
			if state, err = open(s, ctx); err != nil {
				return err
			}
		}
		return run(ctx, s, state, args)
	})
}
