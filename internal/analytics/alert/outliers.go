package alert

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/crossfade/crossfade/internal/state/document"
)

const (
	// MaxOutliers is the length of a ranking.
	MaxOutliers = 100
	// A ranking is made again after a pause for each series, so its load is the same however many there are.
	rankPause    = 100 * time.Millisecond
	minRankPause = 15 * time.Second
	maxRankPause = 24 * time.Hour
	// A tracker reads this many series a second for all its rankings, which nobody waits for, so they never load the stores.
	rankPace, rankBurst = 50, 200
)

// Outlier is a bucket outside its series' band.
type Outlier struct {
	Measure
	Key   string    `json:"key"`
	Time  time.Time `json:"time"`
	Value float64   `json:"value"`
	Band
	Score float64 `json:"score"`
}

// Ranking lists outliers, the furthest first.
type Ranking struct {
	Outliers []Outlier `json:"outliers"`
	AsOf     time.Time `json:"as_of,omitzero"`
}

func (r *Ranking) add(limit int, outliers ...Outlier) {
	r.Outliers = append(r.Outliers, outliers...)
	slices.SortStableFunc(r.Outliers, func(a, b Outlier) int { return cmp.Compare(b.Score, a.Score) })
	r.Outliers = r.Outliers[:min(limit, len(r.Outliers))]
}

// storedRanking is the trackers' last ranking by one measure.
type storedRanking struct {
	Ranking
	Next time.Time `json:"next"` // moved on by the tracker that makes the next one, before it begins
}

func rankingField(m Measure) string { return fmt.Sprintf("ranking/%s/%s/%s", m.Rollup, m.Stat, m.Step) }

// rankedBy returns the measures that a rollup's series are ranked by, or those of every rollup.
func (s *Service) rankedBy(rollup string) (measures []Measure, err error) {
	if rollup != "" {
		_, err = s.rollup(rollup)
	}
	for _, b := range s.config.Baselines() {
		if rollup == "" || b.Rollup == rollup {
			measures = append(measures, Measure{b.Rollup, b.Stat, b.Step})
		}
	}
	return measures, err
}

func (s *Service) merged(rollup string, limit int, ranking func(Measure) (Ranking, error)) (Ranking, error) {
	all := Ranking{Outliers: []Outlier{}}
	if limit < 1 || limit > MaxOutliers {
		return all, invalid("limit must be from 1 to %d", MaxOutliers)
	}
	measures, err := s.rankedBy(rollup)
	if err != nil {
		return all, err
	}
	for _, m := range measures {
		r, err := ranking(m)
		if err != nil {
			return all, err
		}
		if all.add(limit, r.Outliers...); all.AsOf.IsZero() || !r.AsOf.IsZero() && r.AsOf.Before(all.AsOf) {
			all.AsOf = r.AsOf
		}
	}
	return all, nil
}

// Outliers returns the trackers' last ranking of a rollup's series, or of those of every rollup.
func (s *Service) Outliers(ctx context.Context, rollup string, limit int) (Ranking, error) {
	return s.merged(rollup, limit, func(m Measure) (Ranking, error) {
		d, err := document.Load[storedRanking](ctx, s.table, address, rankingField(m))
		return d.Value.Ranking, err
	})
}

// RankOutliers reads every series, and ranks them by the last bucket that ends by a time, which may be zero for now.
func (s *Service) RankOutliers(ctx context.Context, rollup string, limit int, at time.Time) (Ranking, error) {
	at = s.closedBy(at)
	return s.merged(rollup, limit, func(m Measure) (Ranking, error) { return s.rank(ctx, m, at, nil, rate.NewLimiter(rate.Inf, 0)) })
}

func (s *Service) rank(ctx context.Context, m Measure, at time.Time, lost outages, pace *rate.Limiter) (Ranking, error) {
	r := Ranking{AsOf: s.now()}
	md, err := s.wholeModel(ctx, m)
	if err != nil {
		return r, err
	}
	end := floor(at, m.step())
	t := end.Add(-m.step())
	from, _ := md.span(t)
	partial := m.additive() && lost.spoil(t, m.step())
	err = s.rollups.eachKey(ctx, m.Rollup, from, func(key string) error {
		if err := pace.Wait(ctx); err != nil {
			return err
		}
		points, _, err := s.rollups.points(ctx, m, key, from, end)
		if errors.Is(err, errFaultyKey) {
			return nil
		} else if err != nil || len(points) == 0 {
			return err
		}
		var value float64
		if last := points[len(points)-1]; last.Time.Equal(t) {
			value = last.Value
		} else if !m.additive() {
			return nil
		}
		if band := md.band(key, points, t); band != nil && (value > band.High || value < band.Low && !partial) {
			r.add(MaxOutliers, Outlier{m, key, t, value, *band, band.score(value)})
		}
		return nil
	})
	return r, err
}

// refreshRanking ranks by a measure, if that is due and no other tracker has begun.
func (w *Worker) refreshRanking(ctx context.Context, m Measure) error {
	d, err := document.Load[storedRanking](ctx, w.table, address, rankingField(m))
	if err != nil || !due(d.Value.Next, w.now(), maxRankPause) {
		return err
	}
	at, lost, err := w.horizon(ctx, m.Rollup)
	if err != nil || at.IsZero() {
		return err
	}
	md, err := w.model(m)
	if err != nil {
		return err
	}
	var pause time.Duration
	err = w.rollups.eachKey(ctx, m.Rollup, at.Add(-md.window), func(string) error {
		pause += rankPause
		return nil
	})
	if err != nil {
		return err
	}
	// Until the next bucket is whole, only late events and new bands can change the ranking.
	pause = max(pause, min(10*pause, floor(at, m.step()).Add(m.step()).Sub(at)))
	next := w.now().Add(min(max(pause, minRankPause), maxRankPause))
	if mine, err := d.Swap(ctx, storedRanking{d.Value.Ranking, next}); !mine {
		return err
	}
	ranking, err := w.rank(ctx, m, at, lost, w.pace)
	if err != nil {
		return err
	}
	return update(ctx, d, func(stored *storedRanking) bool {
		later := !stored.AsOf.After(ranking.AsOf) || stored.Next.Equal(next)
		stored.Ranking = ranking
		return later
	})
}
