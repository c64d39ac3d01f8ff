package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/time/rate"

	"github.com/crossfade/crossfade/internal/serving/advice"
)

func printJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// report prints a command's result as one JSON object, or else has text print it for people.
func report[T any](a *App, result T, text func()) error {
	a.line.clear()
	if !a.json {
		text()
		return nil
	}
	a.reported = true
	return printJSON(a.Out, result)
}

// say prints a line for people. With --json it goes to standard error, so that standard output holds only JSON.
func (a *App) say(text string, args ...any) {
	w := a.Out
	if a.json {
		w = a.Err
	}
	fmt.Fprintf(w, text+"\n", args...)
}

// columns prints rows of tab-separated cells.
func (a *App) columns(rows func(row func(format string, args ...any))) {
	out := tabwriter.NewWriter(a.Out, 0, 0, 2, ' ', 0)
	rows(func(format string, args ...any) { fmt.Fprintf(out, format+"\n", args...) })
	_ = out.Flush()
}

// sayColumns prints a table under headings that commas separate.
func (a *App) sayColumns(headings string, rows [][]string) {
	a.columns(func(row func(string, ...any)) {
		row("%s", strings.ReplaceAll(headings, ",", "\t"))
		for _, cells := range rows {
			for i := range cells {
				cells[i] = printable(cells[i])
			}
			row("%s", strings.Join(cells, "\t"))
		}
	})
}

// printable escapes the characters that a terminal would interpret and not show.
func printable(text string) string {
	hidden := func(r rune) bool { return !unicode.IsGraphic(r) || r == utf8.RuneError }
	if !strings.ContainsFunc(text, hidden) {
		return text
	}
	var escaped strings.Builder
	for _, r := range text {
		if hidden(r) {
			escaped.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}

const (
	logFormatVariable = "CROSSFADE_LOG_FORMAT"
	textLog, jsonLog  = "text", "json"
)

func (a *App) openLog() error {
	var handler slog.Handler
	options := &slog.HandlerOptions{ReplaceAttr: addAdvice}
	switch a.logFormat {
	case textLog:
		handler = slog.NewTextHandler(a.Err, options)
	case jsonLog:
		handler = slog.NewJSONHandler(a.Err, options)
		a.Err = slog.NewLogLogger(handler, slog.LevelInfo).Writer() // progress and notes become records too
	default:
		return fmt.Errorf("--log-format and %s take text or json, not %q", logFormatVariable, a.logFormat)
	}
	a.line = newStatusLine(a.Err)
	a.log = slog.New(limitedHandler{Handler: handler, repeats: &repeats{}})
	return nil
}

func addAdvice(_ []string, attr slog.Attr) slog.Attr {
	switch value := attr.Value.Any().(type) {
	case error:
		return slog.String(attr.Key, advice.Add(fmt.Sprint(value)))
	case string:
		return slog.String(attr.Key, advice.Add(value))
	}
	return attr
}

const (
	// A line may come repeatBurst times, and then once in each repeatEvery.
	repeatBurst = 5
	repeatEvery = time.Minute
	// maxLineKinds bounds the memory of lines that never repeat.
	maxLineKinds = 1000
)

// limitedHandler rate-limits lines that repeat, and says in the next one how many it left out.
// Lines are the same if they differ only in their error, times and durations.
type limitedHandler struct {
	slog.Handler
	repeats *repeats
	scope   string // what With added
}

func (h limitedHandler) Handle(ctx context.Context, record slog.Record) error {
	kind := h.scope + record.Message
	record.Attrs(func(attr slog.Attr) bool {
		if of := attr.Value.Kind(); attr.Key != "error" && of != slog.KindTime && of != slog.KindDuration {
			kind += " " + attr.String()
		}
		return true
	})
	omitted, admitted := h.repeats.admit(kind)
	if !admitted {
		return nil
	}
	if omitted > 0 {
		record = record.Clone()
		record.AddAttrs(slog.Int("omitted", omitted))
	}
	return h.Handler.Handle(ctx, record)
}

func (h limitedHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return limitedHandler{h.Handler.WithAttrs(attrs), h.repeats, h.scope + fmt.Sprint(attrs)}
}

func (h limitedHandler) WithGroup(name string) slog.Handler {
	return limitedHandler{h.Handler.WithGroup(name), h.repeats, h.scope + name}
}

type repeats struct {
	mu    sync.Mutex
	kinds map[string]*repeat
}

type repeat struct {
	limiter *rate.Limiter
	omitted int
}

func (r *repeats) admit(kind string) (omitted int, admitted bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	line := r.kinds[kind]
	if line == nil {
		if r.kinds == nil || len(r.kinds) >= maxLineKinds {
			r.kinds = map[string]*repeat{}
		}
		line = &repeat{limiter: rate.NewLimiter(rate.Every(repeatEvery), repeatBurst)}
		r.kinds[kind] = line
	}
	if !line.limiter.Allow() {
		line.omitted++
		return 0, false
	}
	omitted, line.omitted = line.omitted, 0
	return omitted, true
}
