package cli

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	logFormatVariable = "CROSSFADE_LOG_FORMAT"
	textLog, jsonLog  = "text", "json"
)

func (a *App) openLog() error {
	var handler slog.Handler
	switch a.logFormat {
	case textLog:
		handler = slog.NewTextHandler(a.Err, nil)
	case jsonLog:
		handler = slog.NewJSONHandler(a.Err, nil)
		a.Err = slog.NewLogLogger(handler, slog.LevelInfo).Writer() // progress and notes become records too
	default:
		return fmt.Errorf("--log-format and %s take text or json, not %q", logFormatVariable, a.logFormat)
	}
	a.log = slog.New(calmHandler{Handler: handler, repeats: &repeats{}})
	return nil
}

const (
	// A line may come repeatBurst times, and then once in each repeatEvery.
	repeatBurst = 5
	repeatEvery = time.Minute
	// maxLineKinds bounds the memory of lines that never repeat.
	maxLineKinds = 1000
)

// calmHandler thins out lines that repeat, and tells in the next one how many it left out.
// Lines are the same if they differ only in their error, times and durations.
type calmHandler struct {
	slog.Handler
	repeats *repeats
	scope   string // what With added
}

func (h calmHandler) Handle(ctx context.Context, record slog.Record) error {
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

func (h calmHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return calmHandler{h.Handler.WithAttrs(attrs), h.repeats, h.scope + fmt.Sprint(attrs)}
}

func (h calmHandler) WithGroup(name string) slog.Handler {
	return calmHandler{h.Handler.WithGroup(name), h.repeats, h.scope + name}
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
