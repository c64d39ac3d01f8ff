package ingest

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// warnInterval is the least time between two warnings about a failing store.
	warnInterval = 10 * time.Second
	// stallAfter is how long events may wait while none is stored, before that is reported.
	stallAfter = 5 * time.Second
	watchEvery = time.Second
)

// Stats describes a pipeline. Its counts start at New.
type Stats struct {
	Written        int64 `json:"written"` // events, repeats included
	FailedAttempts int64 `json:"failed_attempts"`
	PendingBytes   int64 `json:"pending_bytes"`
	// Stalled is how long events have waited since one was last stored. It is zero while that is brief, or none waits.
	Stalled time.Duration `json:"-"`
	// Failure is the error of the latest attempt, and empty if that attempt succeeded.
	Failure      string    `json:"failure,omitempty"`
	FailingSince time.Time `json:"failing_since,omitzero"`
	HotUsers     []HotUser `json:"hot_users,omitempty"` // the busiest first
}

// Stats returns the current figures. It is cheap.
func (p *Pipeline) Stats() Stats {
	m := &p.meter
	stats := Stats{PendingBytes: m.pendingBytes.Load(), HotUsers: p.hot.top()}
	m.mu.Lock()
	defer m.mu.Unlock()
	stats.Written, stats.FailedAttempts = m.written, m.failedAttempts
	if m.waited >= stallAfter && stats.PendingBytes > 0 {
		stats.Stalled = m.waited
	}
	if m.failure != nil {
		stats.Failure, stats.FailingSince = m.failure.Error(), m.failingSince
	}
	return stats
}

// Written returns Stats.Written alone.
func (p *Pipeline) Written() int64 {
	p.meter.mu.Lock()
	defer p.meter.mu.Unlock()
	return p.meter.written
}

// meter counts and logs the outcomes of attempts.
type meter struct {
	log          *slog.Logger
	pendingBytes atomic.Int64

	mu             sync.Mutex
	written        int64
	failedAttempts int64
	failure        error
	failingSince   time.Time
	warnedAt       time.Time
	// waited adds up, since the last success, the time for which events were pending. Submitters who give up before an
	// attempt has failed therefore do not hide a stall.
	waited time.Duration
}

// watch notices a store that neither takes a write nor fails it, until ctx ends.
func (m *meter) watch(ctx context.Context) {
	ticker := time.NewTicker(watchEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if m.pendingBytes.Load() > 0 {
			m.wait(watchEvery)
		}
	}
}

func (m *meter) wait(d time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.waited += d
	if m.waited >= stallAfter && m.failure == nil && time.Since(m.warnedAt) >= warnInterval {
		m.warnedAt = time.Now()
		m.log.Warn("events are waiting, and no write has finished", "for", m.waited)
	}
}

func (m *meter) succeeded(count int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.failure != nil && !m.warnedAt.Before(m.failingSince) {
		m.log.Info("writes succeed again", "after", time.Since(m.failingSince).Round(time.Millisecond))
	} else if m.waited >= stallAfter {
		m.log.Info("writes succeed again", "after", m.waited)
	}
	m.waited = 0
	m.written += int64(count)
	m.failure = nil
}

func (m *meter) failed(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if m.failure == nil {
		m.failingSince = now
	}
	m.failure = err
	m.failedAttempts++
	if now.Sub(m.warnedAt) >= warnInterval {
		m.warnedAt = now
		m.log.Warn("a write failed and will be retried", "error", err, "since", m.failingSince)
	}
}

// explain adds the store's latest error to the reason why a submitter stopped waiting.
func (m *meter) explain(cause error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.failure == nil {
		return cause
	}
	return fmt.Errorf("%w; the last write failed: %w", cause, m.failure)
}
