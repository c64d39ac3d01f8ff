package alert

import (
	"context"
	"time"
)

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
	if to = floor(s.closedBy(to), r.step()); from.IsZero() {
		from = to.Add(-min(usualTrialSteps, 100*365*24*time.Hour/r.step()) * r.step())
	}
	h := hearing{rule: r, period: period{floor(from, r.step()), to}, now: s.now()}
	if steps := h.To.Sub(h.From) / r.step(); steps < 1 || steps > maxTrialSteps {
		return Trial{}, invalid("from and to must span 1 to %d whole buckets of %s that are in the past", maxTrialSteps, r.Step)
	}
	if _, keptFrom, err := s.rollups.points(ctx, r.Measure, key, h.From, h.From.Add(r.step())); err != nil {
		return Trial{}, err
	} else if !keptFrom.Before(h.To) {
		return Trial{}, invalid("buckets of %s are kept only from %s: try a later range, or a longer step", r.Step, keptFrom.Format(time.RFC3339))
	} else if !keptFrom.IsZero() {
		h.From = keptFrom
	}
	e, err := s.newEvaluator(ctx, r, nil)
	if err != nil {
		return Trial{}, err
	}
	o, err := e.evaluate(ctx, h, key, watch{})
	trial := Trial{From: h.From, To: h.To, Judged: o.judged, Breaches: o.breaches, Alerts: []Alert{}}
	for _, a := range o.changes {
		if a.FiredAt = a.Time.Add(r.step() + s.delay()); a.State == Firing {
			trial.Alerts = append(trial.Alerts, a)
		} else {
			trial.Alerts[len(trial.Alerts)-1] = a
		}
	}
	return trial, err
}
