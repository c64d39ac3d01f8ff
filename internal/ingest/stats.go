package ingest

import (
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// warnInterval is the least time between two warnings about a failing store.
const warnInterval = 10 * time.Second

// Stats describes a pipeline. Its counts start at New.
type Stats struct {
	Written        int64 `json:"written"` // events, repeats included
	FailedAttempts int64 `json:"failed_attempts"`
	PendingBytes   int64 `json:"pending_bytes"`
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
	if m.failure != nil {
		stats.Failure, stats.FailingSince = m.failure.Error(), m.failingSince
	}
	return stats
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
}

func (m *meter) succeeded(count int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.failure != nil && !m.warnedAt.Before(m.failingSince) {
		m.log.Info("writes succeed again", "after", time.Since(m.failingSince).Round(time.Millisecond))
	}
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
