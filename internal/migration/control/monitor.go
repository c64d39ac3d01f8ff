package control

import (
	"context"
	"sync"
	"time"

	"github.com/DataDog/sketches-go/ddsketch"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// failingFor is how long a store must have done nothing but fail to count as down.
const failingFor = 3 * time.Second

// Health is how the stores have behaved since the generation or the evidence last changed.
type Health struct {
	MySQL      StoreHealth `json:"mysql"`
	Cassandra  StoreHealth `json:"cassandra"`
	Compared   int64       `json:"compared"` // shadow reads
	Mismatched int64       `json:"mismatched"`
}

// Of returns one store's part.
func (h *Health) Of(side composite.Side) *StoreHealth {
	if side == composite.Old {
		return &h.MySQL
	}
	return &h.Cassandra
}

// StoreHealth is one store's part of Health.
type StoreHealth struct {
	Reads   int64   `json:"reads"`
	Writes  int64   `json:"writes"`
	Errors  int64   `json:"errors"`
	ReadP50 float64 `json:"read_p50_ms"`
	ReadP99 float64 `json:"read_p99_ms"`
	// Failure is the last error, while reads, writes or probes keep failing.
	Failure string `json:"failure,omitempty"`
}

// FleetHealth adds up the trackers' counts, and takes the latencies of the slowest.
func FleetHealth(leases []Lease) (fleet Health) {
	for _, lease := range leases {
		fleet.MySQL.add(lease.Health.MySQL)
		fleet.Cassandra.add(lease.Health.Cassandra)
		fleet.Compared += lease.Health.Compared
		fleet.Mismatched += lease.Health.Mismatched
	}
	return fleet
}

func (h *StoreHealth) add(other StoreHealth) {
	h.Reads += other.Reads
	h.Writes += other.Writes
	h.Errors += other.Errors
	h.ReadP50, h.ReadP99 = max(h.ReadP50, other.ReadP50), max(h.ReadP99, other.ReadP99)
	if h.Failure == "" {
		h.Failure = other.Failure
	}
}

// Monitor watches a composite store.
type Monitor struct {
	// mismatches waits for the Supervisor. One that finds it full is counted, and dropped.
	mismatches chan *composite.Mismatch

	mu                   sync.Mutex
	sides                [2]sideMonitor
	probes               [2]outcomes // outlast Reset, as they do not depend on the phase
	compared, mismatched int64
	owedAt               time.Time

	// The metrics outlast Reset too.
	readMetrics, writeMetrics      [2]callMetrics
	comparedTotal, mismatchedTotal prometheus.Counter
}

var _ composite.Observer = (*Monitor)(nil)

type sideMonitor struct {
	reads, writes outcomes
	latency       *ddsketch.DDSketch // of reads, in milliseconds
}

type outcomes struct {
	calls, errors int64
	// These describe the failures since the last success.
	run         int
	first, last time.Time
	err         error
}

func (o *outcomes) add(took time.Duration, err error) {
	o.calls++
	if err == nil {
		o.run = 0
		return
	}
	o.errors++
	o.run++
	if o.run == 1 {
		o.first = time.Now().Add(-took)
	}
	o.last = time.Now()
	o.err = err
}

func (o *outcomes) failing() bool { return o.run > 1 && o.last.Sub(o.first) >= failingFor }

// NewMonitor returns a monitor that has seen nothing.
func NewMonitor() *Monitor {
	m := &Monitor{
		mismatches:      make(chan *composite.Mismatch, 8),
		readMetrics:     [2]callMetrics{newCallMetrics(), newCallMetrics()},
		writeMetrics:    [2]callMetrics{newCallMetrics(), newCallMetrics()},
		comparedTotal:   newCounter("crossfade_shadow_reads_total", "Reads compared between the stores."),
		mismatchedTotal: newCounter("crossfade_shadow_mismatches_total", "Compared reads that differed."),
	}
	m.Reset()
	return m
}

// Reset starts Health afresh.
func (m *Monitor) Reset() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.compared, m.mismatched = 0, 0
	for side := range m.sides {
		latency, _ := ddsketch.NewDefaultDDSketch(0.02) // fails only for an accuracy outside 0 to 1
		m.sides[side] = sideMonitor{latency: latency}
	}
}

// Wrote counts a write.
func (m *Monitor) Wrote(side composite.Side, took time.Duration, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sides[side].writes.add(took, err)
	m.writeMetrics[side].add(took, err)
}

// Read counts a read.
func (m *Monitor) Read(side composite.Side, took time.Duration, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sides[side].reads.add(took, err)
	if err == nil {
		m.probes[side].run = 0
	}
	_ = m.sides[side].latency.Add(took.Seconds() * 1000)
	m.readMetrics[side].add(took, err)
}

// Owed notes that Cassandra is owed events. For a while, a row that is merely missing then does not count as a mismatch.
func (m *Monitor) Owed() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.owedAt = time.Now()
}

// Compared counts a shadow read.
func (m *Monitor) Compared(mismatch *composite.Mismatch) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if mismatch != nil && mismatch.Altered() == [2]bool{} && time.Since(m.owedAt) < AttemptTimeout {
		return
	}
	m.compared++
	m.comparedTotal.Inc()
	if mismatch != nil {
		m.mismatched++
		m.mismatchedTotal.Inc()
		m.enqueue(mismatch)
	}
}

func (m *Monitor) enqueue(mismatch *composite.Mismatch) {
	select {
	case m.mismatches <- mismatch:
	default:
	}
}

// Health returns what the monitor has seen.
func (m *Monitor) Health() Health {
	m.mu.Lock()
	defer m.mu.Unlock()
	return Health{m.health(composite.Old), m.health(composite.New), m.compared, m.mismatched}
}

func (m *Monitor) health(side composite.Side) StoreHealth {
	s := &m.sides[side]
	h := StoreHealth{Reads: s.reads.calls, Writes: s.writes.calls, Errors: s.reads.errors + s.writes.errors}
	if quantiles, err := s.latency.GetValuesAtQuantiles([]float64{0.5, 0.99}); err == nil {
		h.ReadP50, h.ReadP99 = quantiles[0], quantiles[1]
	}
	for _, o := range []outcomes{m.probes[side], s.reads, s.writes} {
		if o.failing() {
			h.Failure = o.err.Error()
		}
	}
	return h
}

// ProbeRead returns why a store does not answer a small read. Give it a store without old tables, since one of those
// may lack the index for such a read.
func ProbeRead(ctx context.Context, store driver.Store) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err := store.Read(ctx, driver.History("crossfade probe"), driver.Everything(1))
	return err
}

// Probes holds the stores to probe, by composite.Side. A nil store is skipped, as is one that the phase does not write.
type Probes [2]driver.Store

// Failures returns, by composite.Side, why each store does not answer.
func (p Probes) Failures(ctx context.Context, state phase.State) (failures [2]error) {
	var probes sync.WaitGroup
	for side := range p {
		probes.Go(func() { failures[side] = p.probe(ctx, state, composite.Side(side)) })
	}
	probes.Wait()
	return failures
}

// watch returns the work that lets an idle tracker notice that a store is lost. It affects Failure, and none of the counts.
func (m *Monitor) watch(probes Probes, side composite.Side) func(context.Context, phase.State) error {
	return func(ctx context.Context, state phase.State) error {
		start := time.Now()
		err := probes.probe(ctx, state, side)
		m.mu.Lock()
		defer m.mu.Unlock()
		if ctx.Err() == nil {
			m.probes[side].add(time.Since(start), err)
		}
		return nil
	}
}

func (p Probes) probe(ctx context.Context, state phase.State, side composite.Side) error {
	if p[side] == nil || !state.Rung.Writes(side) {
		return nil
	}
	return ProbeRead(ctx, p[side])
}
