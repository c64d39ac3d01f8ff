package alert

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/driver"
)

// Baseline is a series' band, and where that comes from.
type Baseline struct {
	Measure
	Key string `json:"key"`
	// Source is the first of api, config and window that has a band, or else none.
	Source string `json:"source"`
	*Band
	Window  config.Duration `json:"window,omitzero"`
	Samples *int            `json:"samples,omitzero"`
}

// model is how a measure's series get their bands.
type model struct {
	learner
	fixed map[string]*Band // by key: those set over the API, and else those of the config
}

// model returns a measure's model, with the defaults filled in. It lacks the bands that were set over the API.
func (s *Service) model(m Measure) (*model, error) {
	if _, err := s.rollup(m.Rollup); err != nil {
		return nil, err
	}
	c, err := s.config.Baseline(m.Rollup, m.Stat, m.Step)
	if err != nil {
		return nil, invalid("%v", err)
	}
	md := &model{learner: learner{Measure{c.Rollup, c.Stat, c.Step}, time.Duration(c.Window), c.Tolerance}, fixed: map[string]*Band{}}
	for _, fixed := range c.Fixed {
		md.fixed[fixed.Key] = fixedBand(*fixed.Low.Value(), *fixed.High.Value())
	}
	return md, nil
}

// loadModel is model with every band that was set over the API.
func (s *Service) loadModel(ctx context.Context, m Measure) (*model, error) {
	md, err := s.model(m)
	if err != nil {
		return nil, err
	}
	err = driver.EachCell(ctx, s.table, address, md.prefix(), func(cell driver.Cell) (err error) {
		key, ours := strings.CutPrefix(cell.Field, md.prefix())
		if !ours {
			return errPastPrefix
		}
		md.fixed[key], err = document.Decode[*Band](cell.Value)
		return err
	})
	if errors.Is(err, errPastPrefix) {
		err = nil
	}
	return md, err
}

var errPastPrefix = errors.New("past the prefix")

// prefix starts the fields of the bands that were set over the API. It sorts after the shards' fields, so reading
// past its end fetches none of those large documents.
func (md *model) prefix() string {
	return fmt.Sprintf("set-band/%s/%s/%s/", md.Rollup, md.Stat, md.Step)
}

// band returns the band for a bucket, from points that reach back through its window.
func (md *model) band(key string, points []Point, t time.Time) *Band {
	band := md.fixed[key]
	if band == nil {
		band, _ = md.learn(points, t)
	}
	return band
}

func checkKey(key string) error {
	if key == "" || len(key) > config.MaxAlertKeyBytes {
		return invalid("a key is 1 to %d bytes", config.MaxAlertKeyBytes)
	}
	return nil
}

// loadBand reads a series' band that was set over the API.
func (s *Service) loadBand(ctx context.Context, m Measure, key string) (*model, *document.Document[*Band], error) {
	md, err := s.model(m)
	if err != nil {
		return nil, nil, err
	}
	if err := checkKey(key); err != nil {
		return nil, nil, err
	}
	d, err := document.Load[*Band](ctx, s.table, address, md.prefix()+key)
	return md, d, err
}

// Baseline returns the baseline that applies at a time. The measure may leave out its stat and step.
func (s *Service) Baseline(ctx context.Context, m Measure, key string, at time.Time) (Baseline, error) {
	md, d, err := s.loadBand(ctx, m, key)
	if err != nil {
		return Baseline{}, err
	}
	if d.Value != nil {
		return Baseline{Measure: md.Measure, Key: key, Source: "api", Band: d.Value}, nil
	}
	if band := md.fixed[key]; band != nil {
		return Baseline{Measure: md.Measure, Key: key, Source: "config", Band: band}, nil
	}
	from, to := md.windowFor(at)
	points, _, err := s.points(ctx, md.Measure, key, from, to)
	band, samples := md.learn(points, at)
	b := Baseline{Measure: md.Measure, Key: key, Source: "window", Band: band, Window: config.Duration(md.window), Samples: &samples}
	if band == nil {
		b.Source = "none"
	}
	return b, err
}

// SetBaseline sets a series' band by hand.
func (s *Service) SetBaseline(ctx context.Context, m Measure, key string, low, high float64) (Baseline, error) {
	if low > high || max(math.Abs(low), math.Abs(high)) > config.MaxBound {
		return Baseline{}, invalid("low must not be above high, and both must be within %g of 0", config.MaxBound)
	}
	md, d, err := s.loadBand(ctx, m, key)
	if err != nil {
		return Baseline{}, err
	}
	err = d.Update(ctx, func(band **Band) error {
		*band = fixedBand(low, high)
		return nil
	})
	return Baseline{Measure: md.Measure, Key: key, Source: "api", Band: d.Value}, err
}

// DeleteBaseline undoes SetBaseline.
func (s *Service) DeleteBaseline(ctx context.Context, m Measure, key string) error {
	_, d, err := s.loadBand(ctx, m, key)
	if err != nil || !d.Exists() {
		return err
	}
	return document.UpdateCell(ctx, s.table, address, d.Field, 0, func([]byte) ([]byte, error) { return nil, nil })
}
