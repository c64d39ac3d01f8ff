package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/erasure/eraser"
	"github.com/crossfade/crossfade/internal/migration/phase"
)

// mostNamed bounds the users without data that a command names.
const mostNamed = 20

type eraseFlags struct {
	eraser.Request
	file, statements string
	wait             time.Duration
	ignoreMissing    bool
}

// erased is the result of `tracker erase`.
type erased struct {
	eraser.Receipt
	NotFoundIDs    []string `json:"not_found,omitempty"`
	StatementsFile string   `json:"statements_file,omitempty"`
}

func (a *App) eraseCommand() *cobra.Command {
	var f eraseFlags
	cmd := &cobra.Command{
		Use: "erase USER...", Short: "Erase all that is stored of some users, for good",
		Long: "Erase all that is stored of some users, and whatever arrives later that is dated up to now. It cannot be undone.\n" +
			"It exits with 1 if nothing was found of a user, or if a store still owes the removal.",
		Example: "  tracker erase u-42 --dry-run\n  tracker erase u-42 --reason \"ticket 4711\"\n  tracker erase --file users.txt --suppress",
		Args: func(cmd *cobra.Command, args []string) error {
			if (len(args) > 0) == (f.file != "") {
				return fmt.Errorf("name users, or else a --file of them; usage: %s", cmd.UseLine())
			}
			return nil
		},
		RunE: a.onSite((*site.Site).Open, false, func(ctx context.Context, s *site.Site, _ phase.State, users []string) error {
			return a.erase(ctx, s, f, users)
		}),
	}
	cmd.Flags().StringVar(&f.file, "file", "", "a `file` with one user id on each line, or - for standard input")
	cmd.Flags().BoolVar(&f.Suppress, "suppress", false, "also drop the users' later events, until tracker unsuppress")
	cmd.Flags().StringVar(&f.Reason, "reason", "", "why, for the receipt and the history")
	cmd.Flags().BoolVar(&f.DryRun, "dry-run", false, "show what would be erased, and change nothing")
	cmd.Flags().StringVar(&f.statements, "statements", "", "write the DELETE statements for old tables to this new `file` (default with --file: erasure-*.sql)")
	cmd.Flags().DurationVar(&f.wait, "wait", 10*time.Second, "how long to work on the final scan, before leaving it to the trackers")
	cmd.Flags().BoolVar(&f.ignoreMissing, "ignore-missing", false, "exit with 0 even if nothing is found of some users")
	return cmd
}

func (a *App) erase(ctx context.Context, s *site.Site, f eraseFlags, users []string) (err error) {
	e := a.eraserOf(s)
	if err := e.CheckConfig(ctx); err != nil {
		return fmt.Errorf("nothing was erased: %w", err)
	}
	var result erased
	f.NotFound = func(user string) {
		if len(result.NotFoundIDs) < mostNamed {
			result.NotFoundIDs = append(result.NotFoundIDs, user)
		}
	}
	switch f.file {
	case "":
		f.Users = eraser.Users(users...)
	case "-":
		f.Users = eraser.ReadUsers(a.In)
	default:
		file, err := os.Open(f.file)
		if err != nil {
			return err
		}
		defer file.Close()
		f.Users = eraser.ReadUsers(file)
	}
	var script *sqlFile
	if f.statements != "" || (f.file != "" && s.OldTables != nil) {
		if script, err = createSQLFile(f.statements); err != nil {
			return fmt.Errorf("%w: name a new file for the DELETE statements with --statements", err)
		}
		f.Statement = script.add
	}
	result.Receipt, err = e.Submit(ctx, f.Request)
	if script != nil {
		var closeErr error
		result.StatementsFile, closeErr = script.close(err == nil)
		err = errors.Join(err, closeErr)
	}
	if err != nil && result.ID == "" {
		return err
	}
	if err == nil && !f.DryRun {
		err = a.followErasure(ctx, e, &result.Receipt, f.wait)
	}
	if reportErr := report(a, result, func() { a.sayErased(result) }); err != nil || reportErr != nil {
		if ctx.Err() != nil {
			return fmt.Errorf("interrupted; trackers go on with erasure %s, and so does `tracker erasures finish`", result.ID)
		}
		return errors.Join(err, reportErr)
	}
	switch owed := result.Owed(); {
	case result.NotFound > 0 && !f.ignoreMissing:
		return negative{fmt.Errorf("nothing was found of %d of %d users: check the ids, which are compared byte for byte, or pass --ignore-missing", result.NotFound, result.Users)}
	case len(owed) > 0:
		return negative{fmt.Errorf("the users are hidden, but the removal from %s is owed: trackers finish it, and so does `tracker erasures finish`", owed[0].Place)}
	}
	return nil
}

// followErasure leaves it to the receipt to tell of a place that fails.
func (a *App) followErasure(ctx context.Context, e *eraser.Eraser, receipt *eraser.Receipt, wait time.Duration) error {
	latest, err := e.Follow(ctx, receipt.ID, wait)
	if latest.ID == "" {
		return err
	}
	latest.Statements = receipt.Statements
	*receipt = latest
	if err != nil && receipt.Problem == "" && len(receipt.Owed()) == 0 {
		receipt.Problem = err.Error()
	}
	return nil
}

func (a *App) eraserOf(s *site.Site) *eraser.Eraser {
	e := s.Eraser()
	e.Report = func(p eraser.Progress) {
		a.line.show(func() string {
			text := fmt.Sprintf("%s: %d", p.Step, p.Done)
			if p.Total > 0 {
				text += fmt.Sprintf(" of %d parts", p.Total)
			}
			if p.Waiting != "" {
				text += "; waiting: " + p.Waiting
			}
			return text
		})
	}
	return e
}

func (a *App) sayErased(result erased) {
	a.sayReceipt(result.Receipt)
	if len(result.NotFoundIDs) > 0 {
		a.say("\nNothing was found of:")
		for _, user := range result.NotFoundIDs {
			a.say("  %q", user)
		}
		if more := result.NotFound - int64(len(result.NotFoundIDs)); more > 0 {
			a.say("  and %d more", more)
		}
	}
	if result.StatementsFile != "" {
		a.say("\nThe DELETE statements for the owner of the old tables are in %s. It names the users, so delete it afterwards.", result.StatementsFile)
	}
	if len(result.Statements) > 0 {
		a.say("\nFor the owner of the old tables (Crossfade does not keep these):")
		for _, statement := range result.Statements {
			a.say("%s", sqlLine(statement))
		}
	}
}

func sqlLine(s eraser.Statement) string {
	return fmt.Sprintf("%s -- on %s, %d rows", s.SQL, printable(s.Server), s.Rows)
}

// sqlFile holds statements that name users, so only its owner may read it.
type sqlFile struct {
	file  *os.File
	out   *bufio.Writer
	count int
}

func createSQLFile(path string) (_ *sqlFile, err error) {
	var file *os.File
	if path == "" {
		file, err = os.CreateTemp(".", "erasure-*.sql")
	} else {
		file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	}
	return &sqlFile{file: file, out: bufio.NewWriter(file)}, err
}

func (f *sqlFile) add(s eraser.Statement) error {
	f.count++
	line := sqlLine(s) + "\n"
	if len(line) > f.out.Available() { // a kill must not leave half a condition
		_ = f.out.Flush() // the next write returns its error
	}
	_, err := f.out.WriteString(line)
	return err
}

// close removes a file that is empty or incomplete, and returns no path then.
func (f *sqlFile) close(complete bool) (path string, err error) {
	if err = errors.Join(f.out.Flush(), f.file.Close()); err != nil || !complete || f.count == 0 {
		return "", errors.Join(err, os.Remove(f.file.Name()))
	}
	return f.file.Name(), nil
}

func (a *App) unsuppressCommand() *cobra.Command {
	var reason string
	cmd := &cobra.Command{
		Use: "unsuppress USER", Short: "Store a suppressed user's new events again; what was erased stays erased", Args: exactly(1),
		Example: "  tracker unsuppress u-42 --reason \"signed up again\"",
		RunE: a.onSite((*site.Site).Open, false, func(ctx context.Context, s *site.Site, _ phase.State, args []string) error {
			err := s.Eraser().Unsuppress(ctx, args[0], "", reason)
			if errors.Is(err, eraser.ErrNotSuppressed) {
				return negative{fmt.Errorf("%w, so nothing has changed: check the id, which is compared byte for byte", err)}
			} else if err != nil {
				return err
			}
			return report(a, map[string]bool{"suppressed": false}, func() { a.say("the user's events are stored again, if they are dated from now on") })
		}),
	}
	cmd.Flags().StringVar(&reason, "reason", "", "why, for the history")
	return cmd
}
