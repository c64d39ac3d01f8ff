package console

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/serving/httpapi"
	"github.com/crossfade/crossfade/repository/composite"
)

const (
	sampleEvery = 2 * time.Second
	samplesKept = int(15 * time.Minute / sampleEvery)
)

// sample is what the fleet did in one interval. Counts are per second.
type sample struct {
	Time       time.Time   `json:"time"`
	Written    float64     `json:"written"`
	Lag        int64       `json:"lag"`
	Compared   float64     `json:"compared"`
	Mismatched float64     `json:"mismatched"`
	MySQL      storeSample `json:"mysql"`
	Cassandra  storeSample `json:"cassandra"`
}

type storeSample struct {
	Reads  float64 `json:"reads"`
	Writes float64 `json:"writes"`
	Errors float64 `json:"errors"`
	// The latencies are this tracker's, because a lease has only those of the whole phase. They are left out
	// where there was no call.
	ReadP99  float64 `json:"read_p99_ms,omitzero"`
	WriteP99 float64 `json:"write_p99_ms,omitzero"`
}

// samples holds the most recent samples, oldest first.
type samples struct {
	mu   sync.Mutex
	kept []sample
}

func (s *samples) add(next sample) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kept = append(s.kept[max(0, len(s.kept)+1-samplesKept):], next)
}

func (s *samples) after(t time.Time) []sample {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.kept), func(kept sample) bool { return !kept.Time.After(t) })
}

// Run samples the leases until ctx ends, so that a page opens with its charts filled. A failure leaves a gap in them.
func (c *Console) Run(ctx context.Context) error {
	var leasesBefore []control.Lease
	periodic.Run(ctx, periodic.Task{Interval: sampleEvery, Do: func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, answerTimeout)
		defer cancel()
		leases, err := c.site.Control.Leases(ctx)
		next, ok := between(leasesBefore, leases)
		next.MySQL.ReadP99, next.MySQL.WriteP99 = c.monitor.TakeP99(composite.Old)
		next.Cassandra.ReadP99, next.Cassandra.WriteP99 = c.monitor.TakeP99(composite.New)
		if ok {
			next.Time = time.Now().UTC().Truncate(time.Millisecond)
			c.samples.add(next)
		}
		leasesBefore = leases
		return err
	}})
	return nil
}

// between adds up the rates of the trackers that renewed their leases between two readings, if any did.
func between(before, after []control.Lease) (fleet sample, ok bool) {
	type process struct{ instance, role, address string }
	earlier := make(map[process]control.Lease, len(before))
	for _, lease := range before {
		earlier[process{lease.Instance, lease.Role, lease.Address}] = lease
	}
	for _, now := range after {
		was, known := earlier[process{now.Instance, now.Role, now.Address}]
		seconds := now.Renewed.Sub(was.Renewed).Seconds()
		if !known || seconds <= 0 {
			continue
		}
		ok = true
		fleet.Lag += now.Lag
		fleet.Written += rate(was.Written, now.Written, seconds)
		fleet.Compared += rate(was.Health.Compared, now.Health.Compared, seconds)
		fleet.Mismatched += rate(was.Health.Mismatched, now.Health.Mismatched, seconds)
		fleet.MySQL.add(was.Health.MySQL, now.Health.MySQL, seconds)
		fleet.Cassandra.add(was.Health.Cassandra, now.Health.Cassandra, seconds)
	}
	return fleet, ok
}

func (s *storeSample) add(was, now control.StoreHealth, seconds float64) {
	s.Reads += rate(was.Reads, now.Reads, seconds)
	s.Writes += rate(was.Writes, now.Writes, seconds)
	s.Errors += rate(was.Errors, now.Errors, seconds)
}

// rate treats a count that fell as one that restarted from zero, which happens at a move or a restart.
func rate(was, now int64, seconds float64) float64 {
	if now < was {
		was = 0
	}
	return float64(now-was) / seconds
}

type sampleList struct {
	Samples []sample `json:"samples"`
}

func (c *Console) recentSamples(_ context.Context, r *http.Request) (_ sampleList, err error) {
	var after time.Time
	if text := r.URL.Query().Get("after"); text != "" {
		if after, err = httpapi.ParseTime(text); err != nil {
			return sampleList{}, httpapi.Problemf(http.StatusBadRequest, "parameter after: %v", err)
		}
	}
	return sampleList{c.samples.after(after)}, nil
}
