package rollup

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// MaxBuckets bounds the steps in the range of one query.
	MaxBuckets = 25_000
	// graphBuckets is how many steps a query that names no step aims to stay within.
	graphBuckets = 500
	// maxQueryPages bounds what one query reads to make its buckets.
	maxQueryPages = 1024
)

// Query asks for the buckets that overlap a range. Each field may be left out.
type Query struct {
	// From defaults to a day before To, or to 500 steps if that is more. To is exclusive, and defaults to now.
	From, To time.Time
	// Step is a whole multiple of a tier's. It defaults to the finest tier that suits a graph and reaches back to From.
	Step time.Duration
}

// Answer holds the buckets that are not empty, oldest first.
type Answer struct {
	Buckets []Bucket `json:"buckets"`
	// From and To are the query's, widened to whole steps.
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	// Step is the length of a bucket, and Tier that of the stored buckets which it was made from.
	Step        string `json:"step"`
	StepSeconds int64  `json:"step_seconds"`
	Tier        string `json:"tier"`
	// KeptFrom is set if the tier does not reach back to From. Before it, a missing bucket need not have been empty.
	KeptFrom time.Time `json:"kept_from,omitzero"`
	// IncompleteBefore is set if damage may have taken buckets of the range after their events had expired.
	IncompleteBefore time.Time `json:"incomplete_before,omitzero"`
	// Problem is set while the key's events cannot be counted. The freshness is then the key's own.
	Problem string `json:"problem,omitempty"`
	Freshness
}

// Buckets answers a query for one key. A key that has no events has no buckets. The buckets are the current ones,
// while the rollup's settings and the freshness may be a second old.
func (r *Reader) Buckets(ctx context.Context, name, key string, q Query) (Answer, error) {
	return runQuery(ctx, r.recentView, name, key, q)
}

func runQuery(ctx context.Context, load func(context.Context) (view, error), name, key string, q Query) (Answer, error) {
	if key == "" {
		return Answer{}, fmt.Errorf("%w: the key is empty", driver.ErrInvalid)
	}
	v, found, err := open(ctx, load, name)
	if err != nil {
		return Answer{}, err
	}
	storedKey := driver.Lookup(found.Index, key).Value
	if len(key) == driver.MaxIndexValueBytes { // it may be a longer key that Keys has listed in its shortened form
		if s, err := loadSeries(ctx, v.table, found.ID, storedKey); err == nil && s.stored == nil {
			storedKey = key
		}
	}
	f := v.faults.of(seriesID{found.ID, storedKey})
	if f != nil && f.Wrong {
		return Answer{}, fmt.Errorf("%w: %s", ErrFaulty, f.describe(found))
	}
	answer, err := v.answer(ctx, found, storedKey, q)
	switch {
	case isUndecodable(err):
		return Answer{}, v.reportDamage(ctx, found, storedKey, err)
	case f == nil || errors.Is(err, driver.ErrInvalid):
		return answer, err
	case err != nil:
		return Answer{}, fmt.Errorf("%w: %s", ErrFaulty, f.describe(found))
	}
	answer.Problem = f.describe(found)
	answer.Freshness = Freshness{Until: earlier(v.fresh.Until, f.Since), RecentUntil: earlier(v.fresh.RecentUntil, f.Since)}.withLag()
	return answer, nil
}

func (v *view) answer(ctx context.Context, found rollup, key string, q Query) (Answer, error) {
	s, err := loadSeries(ctx, v.table, found.ID, key)
	if err != nil {
		return Answer{}, err
	}
	now := max(time.Now().Unix(), s.Clock)
	p, err := found.Tiers.plan(q, now)
	if err != nil {
		return Answer{}, err
	}
	stored := found.Tiers[p.tier].Step
	answer := Answer{
		Buckets: []Bucket{}, From: clampedTime(p.From), To: clampedTime(p.To), Freshness: v.fresh.withLag(),
		Step: formatStep(p.step), StepSeconds: p.step, Tier: formatStep(stored),
	}
	if kept := ceil(found.Tiers.horizon(p.tier, now), p.step); kept > p.From {
		p.From = kept
		answer.KeptFrom = time.Unix(kept, 0).UTC()
	}
	if s.Lost != 0 && s.Lost > p.From {
		answer.IncompleteBefore = time.Unix(ceil(s.Lost, p.step), 0).UTC()
	}
	parts, covered, err := s.buckets(ctx, stored, p.period, maxQueryPages)
	if err != nil {
		return Answer{}, err
	}
	if covered != p.period {
		return Answer{}, fmt.Errorf("%w: the range holds too many buckets of %s: ask for a shorter one, or for a step that a coarser tier divides", driver.ErrInvalid, formatStep(stored))
	}
	for len(parts) > 0 {
		start := floor(parts[0].Start, p.step)
		count := 1
		for count < len(parts) && parts[count].Start < start+p.step {
			count++
		}
		answer.Buckets = append(answer.Buckets, combine(start, parts[:count]).bucket())
		parts = parts[count:]
	}
	return answer, nil
}

// plan is a query with its defaults filled in.
type plan struct {
	period
	step int64
	tier int
}

func (ts tiers) plan(q Query, now int64) (plan, error) {
	p := plan{period: period{To: now + 1}, step: int64(q.Step / time.Second), tier: -1}
	if !q.To.IsZero() {
		p.To = q.To.Add(time.Second - 1).Unix()
	}
	p.From = q.From.Unix()
	if q.From.IsZero() {
		p.From = p.To - max(24*3600, graphBuckets*p.step)
		if p.step > 0 {
			p.From = max(p.From, p.To-(MaxBuckets-1)*p.step, events.MinTime.Unix())
		}
	}
	if p.From > p.To {
		return p, fmt.Errorf("%w: from is later than to, which is now unless it is given", driver.ErrInvalid)
	}
	if q.Step == 0 {
		p.step = ts.suitableStep(p.period, now)
	}
	var steps []string
	for i, t := range ts {
		steps = append(steps, formatStep(t.Step))
		if p.step > 0 && p.step%t.Step == 0 && q.Step%time.Second == 0 {
			p.tier = i
		}
	}
	if p.tier < 0 {
		return p, fmt.Errorf("%w: step must be a whole multiple of one of the tiers, %v", driver.ErrInvalid, steps)
	}
	if p.From == p.To { // an empty range overlaps nothing
		return p, nil
	}
	p.period = period{floor(p.From, p.step), ceil(p.To, p.step)}
	if count := (p.To - p.From) / p.step; count > MaxBuckets {
		return p, fmt.Errorf("%w: the range has %d steps of %s, over the limit of %d: ask for a shorter range or a longer step", driver.ErrInvalid, count, formatStep(p.step), MaxBuckets)
	}
	return p, nil
}

func (ts tiers) suitableStep(s period, now int64) int64 {
	for i, t := range ts {
		if s.To-s.From <= graphBuckets*t.Step && s.From >= ts.horizon(i, now) {
			return t.Step
		}
	}
	coarsest := ts[len(ts)-1].Step
	return ceil(1+(s.To-s.From)/(MaxBuckets-2), coarsest)
}

// formatStep writes seconds as the config does.
func formatStep(seconds int64) string {
	return config.Duration(time.Duration(seconds) * time.Second).String()
}

// SetStep reads a duration as the config has them, or a number of seconds.
func (q *Query) SetStep(text string) error {
	if _, err := strconv.ParseUint(text, 10, 64); err == nil {
		text += "s"
	}
	var step config.Duration
	if err := step.UnmarshalText([]byte(text)); err != nil || step == 0 || time.Duration(step) > 3660*24*time.Hour {
		return errors.New("must be a duration such as 5m, 6h or 7d, or a number of seconds, above zero and up to 3660d")
	}
	q.Step = time.Duration(step)
	return nil
}

// clampedTime converts a time that was widened to a whole step, and keeps it within the years that RFC 3339 has.
func clampedTime(seconds int64) time.Time {
	return time.Unix(min(max(seconds, events.MinTime.Unix()), events.MaxTime.Unix()), 0).UTC()
}
