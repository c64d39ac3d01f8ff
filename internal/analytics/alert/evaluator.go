package alert

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/serving/httpapi"
)

// evaluator reads what a rule needs to judge a series.
type evaluator struct {
	*Service
	model  *model // of a baseline rule
	learnt map[string]learnt
}

// learnt is a cached band, and the end of the window that it came from. The band is nil if that had too few samples.
type learnt struct {
	end  time.Time
	band *Band
}

// newEvaluator returns an evaluator that keeps the bands which it learns in cache.
func (s *Service) newEvaluator(ctx context.Context, r *rule, cache map[string]learnt) (e *evaluator, err error) {
	e = &evaluator{Service: s, learnt: cache}
	if r.kind == config.KindBaseline {
		e.model, err = s.loadModel(ctx, r.Measure)
	}
	return e, err
}

// evaluate judges a series with one read. That includes the baseline's window only if the band has to be learnt.
func (e *evaluator) evaluate(ctx context.Context, ev evaluation, key string, w watch) (outcome, error) {
	from := ev.start()
	known := e.learnt[key]
	if e.model != nil && e.model.fixed[key] == nil {
		start, first := e.model.windowFor(ev.From)
		_, last := e.model.windowFor(ev.To.Add(-ev.step()))
		isKnown := known.end.Equal(first) && known.end.Equal(last)
		if !isKnown && start.Before(from) {
			from = start
		}
	}
	points, keptFrom, err := e.points(ctx, ev.Measure, key, from, ev.To)
	if err != nil {
		return outcome{}, err
	}
	if !keptFrom.IsZero() { // buckets that retention has deleted must not count as empty
		ev.outages = append(slices.Clip(ev.outages), period{To: keptFrom})
	}
	return ev.judge(key, w, points, func(t time.Time) *Band {
		if band := e.model.fixed[key]; band != nil {
			return band
		}
		if _, end := e.model.windowFor(t); !known.end.Equal(end) {
			known = learnt{end, e.model.band(key, points, t)}
			e.learnt[key] = known
		}
		return known.band
	}), nil
}

// forget drops the bands that are too old for the bucket at t.
func (e *evaluator) forget(t time.Time) {
	if e.model != nil {
		_, end := e.model.windowFor(t)
		maps.DeleteFunc(e.learnt, func(_ string, l learnt) bool { return !l.end.Equal(end) })
	}
}

const (
	usualTrialSteps = 1000
	maxTrialSteps   = 20_000
)

// Trial is what a rule would have made of a series' history.
type Trial struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	// Judged counts the buckets that had what the rule needs, and Breaches those of them that met its condition.
	Judged   int     `json:"judged"`
	Breaches int     `json:"breaches"`
	Alerts   []Alert `json:"alerts"` // oldest first
}

// Try judges the whole buckets between two times as the trackers would have, and stores and sends nothing.
// A zero to is now, and a zero from is 1000 steps before to.
func (s *Service) Try(ctx context.Context, name, key string, from, to time.Time) (Trial, error) {
	r, err := s.rule(name)
	if err != nil {
		return Trial{}, err
	}
	if err := checkKey(key); err != nil {
		return Trial{}, err
	}
	to = rollup.Floor(s.closedBy(to), r.step())
	if from.IsZero() {
		from = to.Add(-min(usualTrialSteps, 100*365*24*time.Hour/r.step()) * r.step())
	}
	ev := evaluation{rule: r, period: period{rollup.Floor(from, r.step()), to}, now: s.now()}
	if steps := ev.To.Sub(ev.From) / r.step(); steps < 1 || steps > maxTrialSteps {
		return Trial{}, invalid("from and to must span 1 to %d whole buckets of %s that are in the past", maxTrialSteps, r.Step)
	}
	_, keptFrom, err := s.points(ctx, r.Measure, key, ev.From, ev.From.Add(r.step()))
	switch {
	case err != nil:
		return Trial{}, err
	case !keptFrom.Before(ev.To):
		return Trial{}, invalid("buckets of %s are kept only from %s: try a later range, or a longer step", r.Step, keptFrom.Format(time.RFC3339))
	case !keptFrom.IsZero():
		ev.From = keptFrom
	}
	e, err := s.newEvaluator(ctx, r, map[string]learnt{})
	if err != nil {
		return Trial{}, err
	}
	o, err := e.evaluate(ctx, ev, key, watch{})
	trial := Trial{From: ev.From, To: ev.To, Judged: o.judged, Breaches: o.breaches, Alerts: []Alert{}}
	for _, a := range o.changes {
		a.FiredAt = a.Time.Add(r.step() + s.delay())
		if a.State == Firing {
			trial.Alerts = append(trial.Alerts, a)
		} else {
			trial.Alerts[len(trial.Alerts)-1] = a
		}
	}
	return trial, err
}

// Rollups is what alerts need of a rollup.Reader.
type Rollups interface {
	List(ctx context.Context) (rollup.List, error)
	Keys(ctx context.Context, name, cursor string, limit int) (rollup.KeyPage, error)
	Buckets(ctx context.Context, name, key string, q rollup.Query) (rollup.Answer, error)
}

// eachKey visits the series of a rollup that have had events since a time, and those that have a problem.
func (s *Service) eachKey(ctx context.Context, name string, since time.Time, visit func(key string) error) error {
	since = since.Add(-time.Hour) // an event from a clock that is ahead is listed under the time when it was counted
	for cursor := ""; ; {
		page, err := s.rollups.Keys(ctx, name, cursor, 1000)
		if err != nil {
			return explained(err)
		}
		for _, series := range page.Series {
			if !series.Last.Before(since) || series.Problem != "" {
				if err := visit(series.Key); err != nil {
					return err
				}
			}
		}
		cursor = page.Next
		if cursor == "" {
			return nil
		}
	}
}

// points returns a series' buckets with events, oldest first. If retention has deleted some, keptFrom is where the rest begin.
func (s *Service) points(ctx context.Context, m Measure, key string, from, to time.Time) (_ []Point, keptFrom time.Time, _ error) {
	answer, err := s.rollups.Buckets(ctx, m.Rollup, key, rollup.Query{From: from, To: to, Step: m.step()})
	if errors.Is(err, rollup.ErrFaulty) {
		return nil, time.Time{}, faultyKey(err.Error())
	} else if answer.Problem != "" {
		return nil, time.Time{}, faultyKey(answer.Problem)
	}
	if answer.IncompleteBefore.After(answer.KeptFrom) {
		answer.KeptFrom = answer.IncompleteBefore
	}
	points := make([]Point, len(answer.Buckets))
	for i, b := range answer.Buckets {
		points[i] = Point{b.Time, finite(stat(b, m.Stat))}
	}
	return points, answer.KeptFrom, explained(err)
}

// errFaultyKey says that one series is not right, and must not be judged until it is. The others can be.
var errFaultyKey = errors.New("the series is not right")

func faultyKey(why string) error {
	return fmt.Errorf("%w: %w", errFaultyKey, httpapi.Problemf(http.StatusServiceUnavailable, "%s", why))
}

func stat(b rollup.Bucket, name string) float64 {
	switch name {
	case config.StatCount:
		return float64(b.Count)
	case config.StatSum:
		return b.Sum.Float64()
	case config.StatMin:
		return b.Min.Float64()
	case config.StatMax:
		return b.Max.Float64()
	default:
		return b.Avg.Float64()
	}
}

// explained turns the error for a rollup that cannot be read yet into one that the API shows to its caller.
func explained(err error) error {
	if errors.Is(err, rollup.ErrBuilding) || errors.Is(err, rollup.ErrUnknown) {
		return httpapi.Problemf(http.StatusServiceUnavailable, "%v", err)
	}
	return err
}
