package alert

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/serving/httpapi"
)

// Rollups is what alerts need of a rollup.Reader.
type Rollups interface {
	List(ctx context.Context) ([]rollup.Info, rollup.Freshness, error)
	Keys(ctx context.Context, name, cursor string, limit int) (rollup.KeyPage, error)
	Buckets(ctx context.Context, name, key string, q rollup.Query) (rollup.Answer, error)
}

// source reads rollups in this package's terms.
type source struct{ Rollups }

// eachKey visits the series of a rollup that have had events since a time, and those that have a problem.
func (s source) eachKey(ctx context.Context, name string, since time.Time, visit func(key string) error) error {
	since = since.Add(-time.Hour) // an event from a clock that is ahead is listed under the time when it was counted
	for cursor := ""; ; {
		page, err := s.Keys(ctx, name, cursor, 1000)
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
func (s source) points(ctx context.Context, m Measure, key string, from, to time.Time) (_ []Point, keptFrom time.Time, _ error) {
	answer, err := s.Buckets(ctx, m.Rollup, key, rollup.Query{From: from, To: to, Step: m.step()})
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

// freshness is zero for a rollup that is not built.
func (s source) freshness(ctx context.Context, name string) (rollup.Freshness, error) {
	infos, fresh, err := s.List(ctx)
	for _, info := range infos {
		if info.Name == name && info.Built {
			return fresh, err
		}
	}
	return rollup.Freshness{}, err
}

// explained turns the error for a rollup that cannot be read yet into one that the API shows to its caller.
func explained(err error) error {
	if errors.Is(err, rollup.ErrBuilding) || errors.Is(err, rollup.ErrUnknown) {
		return httpapi.Problemf(http.StatusServiceUnavailable, "%v", err)
	}
	return err
}
