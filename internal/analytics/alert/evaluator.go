package alert

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/config"
)

// evaluator reads what a rule needs to judge a series.
type evaluator struct {
	rollups source
	model   *model // of a baseline rule
	learnt  map[string]learnt
}

// learnt is the band that the window ending at a time gave, which is nil if that had too few samples.
type learnt struct {
	end  time.Time
	band *Band
}

// newEvaluator takes over the bands that the last one learnt, if there was one.
func (s *Service) newEvaluator(ctx context.Context, r *rule, last *evaluator) (e *evaluator, err error) {
	if e = (&evaluator{rollups: s.rollups, learnt: map[string]learnt{}}); last != nil {
		e.learnt = last.learnt
	}
	if r.kind == config.KindBaseline {
		e.model, err = s.wholeModel(ctx, r.Measure)
	}
	return e, err
}

// evaluate judges a series with one read, which leaves out the baseline's window if its band is known.
func (e *evaluator) evaluate(ctx context.Context, h hearing, key string, w watch) (outcome, error) {
	from, known := h.start(), e.learnt[key]
	if e.model != nil && e.model.fixed(key) == nil {
		start, first := e.model.span(h.From)
		if _, last := e.model.span(h.To.Add(-h.step())); (!known.end.Equal(first) || !known.end.Equal(last)) && start.Before(from) {
			from = start
		}
	}
	points, keptFrom, err := e.rollups.points(ctx, h.Measure, key, from, h.To)
	if err != nil {
		return outcome{}, err
	}
	if !keptFrom.IsZero() { // what retention has taken was not empty
		h.outages = append(slices.Clip(h.outages), period{To: keptFrom})
	}
	return h.judge(key, w, points, func(t time.Time) *Band {
		if band := e.model.fixed(key); band != nil {
			return band
		}
		if _, end := e.model.span(t); !known.end.Equal(end) {
			known = learnt{end, e.model.band(key, points, t)}
			e.learnt[key] = known
		}
		return known.band
	}), nil
}

// forget drops the bands that are too old for the bucket at t.
func (e *evaluator) forget(t time.Time) {
	if e.model != nil {
		_, end := e.model.span(t)
		maps.DeleteFunc(e.learnt, func(_ string, l learnt) bool { return !l.end.Equal(end) })
	}
}
