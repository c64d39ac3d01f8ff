package pods

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// probeTimeout is above the 2 s after which Cassandra drops a write that it has not applied.
const probeTimeout = 3 * time.Second

// Reading is what one pod showed of one write.
type Reading struct {
	// Err is why the pod did not answer.
	Err     error
	Arrived bool
	// Delay runs from the write's acknowledgement to the end of the first read that showed it, by one clock.
	Delay time.Duration
}

// Probe writes a cell in one pod, and looks for it in the others.
type Probe struct {
	cluster Cluster
	at      driver.Address
	count   atomic.Uint64
}

// NewProbe returns a probe with cells of its own.
func NewProbe(cluster Cluster) *Probe {
	return &Probe{cluster: cluster, at: family.Probes.Row(rand.Text())}
}

// Measure writes in the pod from, and returns a reading for it and for each other pod. If the write fails, the readings
// say only which pods answer.
func (p *Probe) Measure(ctx context.Context, from string, pods []string) map[string]Reading {
	value := binary.BigEndian.AppendUint64(nil, p.count.Add(1))
	writing, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	writeErr := p.cluster.Pod(from).Table().Set(writing, p.at, []driver.Cell{{Field: from, Value: value}}, family.Probes.TTL)

	readings := map[string]Reading{from: {Err: writeErr, Arrived: writeErr == nil}}
	var mu sync.Mutex
	var reads sync.WaitGroup
	for _, pod := range pods {
		if pod != from {
			reads.Go(func() {
				reading := p.await(ctx, pod, from, value, writeErr == nil)
				mu.Lock()
				defer mu.Unlock()
				readings[pod] = reading
			})
		}
	}
	reads.Wait()
	return readings
}

// await polls one pod until it shows the value. A pod that answers until the timeout without showing it is not down.
func (p *Probe) await(ctx context.Context, pod, field string, value []byte, written bool) Reading {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	table := p.cluster.Pod(pod).Table()
	start := time.Now()
	for answered := false; ; answered = true {
		held, err := table.Get(ctx, p.at, field)
		switch {
		case err != nil && answered && ctx.Err() != nil:
			return Reading{}
		case err != nil || !written:
			return Reading{Err: err}
		case bytes.Compare(held, value) >= 0:
			return Reading{Arrived: true, Delay: time.Since(start)}
		}
		if periodic.Sleep(ctx, time.Millisecond+time.Since(start)/4) != nil {
			return Reading{}
		}
	}
}
