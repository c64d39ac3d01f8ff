package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/intake/importer"
	"github.com/crossfade/crossfade/internal/intake/ingest"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/driver"
)

// storeTimeout is how long a command that writes waits for a store that keeps failing.
const storeTimeout = time.Minute

// withPipeline runs work with the ingest path of a tracker, and settles corrections afterwards.
func (a *App) withPipeline(ctx context.Context, s *site.Site, role string, work func(context.Context, *ingest.Pipeline) error) error {
	return s.WithSession(ctx, role, nil, func(ctx context.Context, session *site.Session) error {
		pipeline := ingest.New(session, a.log)
		defer pipeline.Close()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		go periodic.Run(ctx, periodic.Task{Interval: time.Second, Do: func(context.Context) error {
			if stats := pipeline.Stats(); stats.Failure != "" && time.Since(stats.FailingSince) > storeTimeout {
				cancel()
			}
			return nil
		}})
		err := work(ctx, pipeline)
		if ctx.Err() != nil {
			return err
		}
		unsettled := session.Repository.Sweep(ctx)
		if unsettled == nil || errors.Is(unsettled, driver.ErrNewerFormat) || ctx.Err() != nil {
			return errors.Join(err, unsettled)
		}
		a.log.Warn("corrections are stored, but earlier versions may show until a tracker or another import settles them", "error", unsettled)
		return err
	})
}

type importResult struct {
	Accepted int64 `json:"accepted"`
	Rejected int64 `json:"rejected"`
	// Expired counts the accepted events that retention had already passed.
	Expired int64 `json:"expired"`
	// Erased counts the accepted events that were dropped because their users are erased.
	Erased int64 `json:"erased,omitempty"`
}

func (a *App) importCommand() *cobra.Command {
	var options importer.Options
	cmd := &cobra.Command{
		Use: "import FILE...", Short: "Store the events in JSON Lines, JSON, CSV or TSV files, plain or gzipped",
		Long: "Store the events in files; - is standard input. Importing a file again changes nothing.\n" +
			"Each rejected row is listed with its line and cause, and makes the exit code 1.",
		Example: "  tracker import clicks.csv.gz --numbers cost",
		Args: func(_ *cobra.Command, names []string) error {
			if len(names) == 0 {
				return errors.New("name the files to import, or - for standard input")
			}
			for _, name := range names {
				if _, err := os.Stat(name); err != nil && name != "-" {
					return err
				}
			}
			return nil
		},
		RunE: a.onSite((*site.Site).Open, true, func(ctx context.Context, s *site.Site, state phase.State, names []string) error {
			options.Fields = s.Config.Events.Fields
			load := &load{App: a, options: options, cutoff: s.Schema(state).Cutoff(time.Now()), start: time.Now()}
			err := a.withPipeline(ctx, s, "import", func(ctx context.Context, pipeline *ingest.Pipeline) error {
				return load.files(ctx, ingest.NewStream(pipeline), names)
			})
			result := load.result
			result.Erased = s.Dropped()
			if err == nil && result.Rejected > 0 {
				err = negative{fmt.Errorf("%d rows were rejected", result.Rejected)}
			}
			return errors.Join(err, report(a, result, func() {
				a.say("%d accepted, %d rejected", result.Accepted, result.Rejected)
				if result.Expired > 0 {
					a.say("%d of those accepted are older than the retention, and so are not kept", result.Expired)
				}
				if result.Erased > 0 {
					a.say("%d of those accepted belong to erased users, and so are not kept", result.Erased)
				}
			}))
		}),
	}
	cmd.Flags().StringVar(&options.Format, "format", "", "json, jsonl, csv or tsv (default: told from the content)")
	cmd.Flags().StringSliceVar(&options.Numbers, "numbers", nil, "CSV and TSV `columns` that hold numbers; other cells stay text")
	return cmd
}

// load is one run of import.
type load struct {
	*App
	options importer.Options
	cutoff  int64
	start   time.Time
	result  importResult
}

// files stops at the first file that cannot be read, and keeps the events that were read until then.
func (l *load) files(ctx context.Context, stream *ingest.Stream, names []string) (err error) {
	for i := 0; i < len(names) && err == nil; i++ {
		err = l.file(ctx, stream, names[i])
	}
	if flushErr := stream.Flush(ctx); err == nil {
		err = flushErr
	}
	l.result.Accepted = stream.Stored()
	return err
}

func (l *load) file(ctx context.Context, stream *ingest.Stream, name string) error {
	in := l.In
	if name == "-" {
		name = "standard input"
	} else {
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		in = file
	}
	return importer.Read(in, name, l.options, func(record importer.Record) error {
		if record.Err != nil {
			l.result.Rejected++
			l.line.clear()
			fmt.Fprintf(l.Err, "%s: line %d: %s\n", name, record.Line, printable(record.Err.Error()))
			return ctx.Err()
		}
		if record.Event.Time.UnixMicro() < l.cutoff {
			l.result.Expired++
		}
		l.line.show(func() string {
			stored := stream.Stored()
			return fmt.Sprintf("%s: line %d, %d accepted, %d rejected, %.0f events/s", name, record.Line, stored, l.result.Rejected, float64(stored)/time.Since(l.start).Seconds())
		})
		return stream.Add(ctx, record.Event)
	})
}
