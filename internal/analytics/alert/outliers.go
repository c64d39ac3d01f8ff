package alert

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/lease"
)

const (
	// MaxOutliers is the length of a ranking.
	MaxOutliers = 100
	// The pause between two rankings is rankPause for each series, so the load is the same however many there are.
	rankPause    = 100 * time.Millisecond
	minRankPause = 15 * time.Second
	maxRankPause = 24 * time.Hour
	rankLeaseTTL = time.Minute
	// A tracker reads this many series a second for all its rankings together. Nobody waits for them, so they can be slow.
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
	Next time.Time `json:"next"` // when the next one is due
}

func rankingField(m Measure) string { return fmt.Sprintf("ranking/%s/%s/%s", m.Rollup, m.Stat, m.Step) }

// rankedBy returns the measures that a rollup's series are ranked by, or those of every rollup.
func (s *Service) rankedBy(name string) (measures []Measure) {
	for _, b := range s.config.Baselines() {
		if name == "" || b.Rollup == name {
			measures = append(measures, Measure{b.Rollup, b.Stat, b.Step})
		}
	}
	return measures
}

func (s *Service) merged(name string, limit int, ranking func(Measure) (Ranking, error)) (Ranking, error) {
	all := Ranking{Outliers: []Outlier{}}
	if limit < 1 || limit > MaxOutliers {
		return all, invalid("limit must be from 1 to %d", MaxOutliers)
	}
	if _, err := s.rollup(name); name != "" && err != nil {
		return all, err
	}
	for _, m := range s.rankedBy(name) {
		r, err := ranking(m)
		if err != nil {
			return all, err
		}
		all.add(limit, r.Outliers...)
		if all.AsOf.IsZero() || !r.AsOf.IsZero() && r.AsOf.Before(all.AsOf) {
			all.AsOf = r.AsOf
		}
	}
	return all, nil
}

// Outliers returns the trackers' last ranking of a rollup's series, or of those of every rollup.
func (s *Service) Outliers(ctx context.Context, name string, limit int) (Ranking, error) {
	return s.merged(name, limit, func(m Measure) (Ranking, error) {
		d, err := document.Load[storedRanking](ctx, s.table, address, rankingField(m))
		return d.Value.Ranking, err
	})
}

// RankOutliers reads every series, and ranks them by the last bucket that ends by a time, which may be zero for now.
func (s *Service) RankOutliers(ctx context.Context, name string, limit int, at time.Time) (Ranking, error) {
	at = s.closedBy(at)
	return s.merged(name, limit, func(m Measure) (Ranking, error) {
		ranking, _, err := s.rank(ctx, m, at, nil, rate.NewLimiter(rate.Inf, 0))
		return ranking, err
	})
}

// rank reads the series at the given pace, and ranks them by the last bucket that ends by a time.
func (s *Service) rank(ctx context.Context, m Measure, at time.Time, lost outages, pace *rate.Limiter) (r Ranking, series int, err error) {
	r.AsOf = s.now()
	md, err := s.loadModel(ctx, m)
	if err != nil {
		return r, 0, err
	}
	end := rollup.Floor(at, m.step())
	t := end.Add(-m.step())
	from, _ := md.windowFor(t)
	partial := m.additive() && lost.affect(t, m.step())
	err = s.eachKey(ctx, m.Rollup, from, func(key string) error {
		series++
		if err := pace.Wait(ctx); err != nil {
			return err
		}
		points, _, err := s.points(ctx, m, key, from, end)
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
	return r, series, err
}

// refreshRanking ranks by a measure, if that is due and no other tracker is doing it.
func (w *Worker) refreshRanking(ctx context.Context, m Measure) error {
	d, err := document.Load[storedRanking](ctx, w.table, address, rankingField(m))
	if err != nil || !due(d.Value.Next, w.now(), maxRankPause) {
		return err
	}
	at, lost, err := w.horizon(ctx, m.Rollup)
	if err != nil || at.IsZero() {
		return err
	}
	return lease.Named(w.table, d.Field, rankLeaseTTL).Do(ctx, func(ctx context.Context) error {
		ranking, series, err := w.rank(ctx, m, at, lost, w.pace)
		if err != nil {
			return err
		}
		pause := time.Duration(series) * rankPause
		// Until the next bucket is complete only late events and new bands can change the ranking, so it may wait longer.
		untilNextBucket := rollup.Floor(at, m.step()).Add(m.step()).Sub(at)
		pause = max(pause, min(10*pause, untilNextBucket), minRankPause)
		// If another tracker has stored a ranking meanwhile, that one stays.
		_, err = d.Swap(ctx, storedRanking{ranking, ranking.AsOf.Add(min(pause, maxRankPause))})
		return err
	})
}
