package job

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
)

// Counts says what became of the events that a job read. If it writes them, Read = Written + Expired + Quarantined.
type Counts struct {
	Read        int64 `json:"read"`
	Written     int64 `json:"written"`
	Expired     int64 `json:"expired"`
	Quarantined int64 `json:"quarantined"`
	// Fingerprint sums the hashes of the quarantined rows.
	Fingerprint uint64 `json:"fingerprint,omitempty,string"`
}

// Add adds other to c.
func (c *Counts) Add(other Counts) {
	c.Read += other.Read
	c.Written += other.Written
	c.Expired += other.Expired
	c.Quarantined += other.Quarantined
	c.Fingerprint += other.Fingerprint
}

func (c Counts) String() string {
	return fmt.Sprintf("%d read, %d written, %d expired, %d quarantined", c.Read, c.Written, c.Expired, c.Quarantined)
}

// Progress is how far a stage has come, over all its workers.
type Progress struct {
	Job   string `json:"job"`
	Stage string `json:"stage"`
	Counts
	Extent
	Workers int `json:"workers"`
	// Servers is sorted by name.
	Servers []ServerProgress `json:"servers"`
	// Problem is why a range is failing, if one is.
	Problem string `json:"problem,omitempty"`
	// Waiting is why a worker waits, if one does.
	Waiting string `json:"waiting,omitempty"`
	// Beats is zero until the stage has begun, and rises while any worker has a range.
	Beats int64 `json:"-"`
}

// ServerProgress is one server's part of a stage. A store that has no servers goes by its own name.
type ServerProgress struct {
	Server string `json:"server"`
	Extent
}

// Extent is how much of some ranges has been scanned.
type Extent struct {
	Spans     int `json:"spans"`
	SpansDone int `json:"spans_done"`
	// Scanned counts entries. Estimate is the stores' guess at how many there are, or 0 if they have none.
	Scanned  int64 `json:"scanned"`
	Estimate int64 `json:"estimate"`
}

func (e *Extent) include(r Range, at Checkpoint) {
	e.Spans++
	e.Scanned += at.Scanned
	e.Estimate += r.Rows
	if at.Done {
		e.SpansDone++
	}
}

// Progress reads the stage's checkpoints and adds them up.
func (s Stage) Progress(ctx context.Context) (Progress, error) {
	checkpoints, err := s.loadCheckpoints(ctx)
	return s.progressOf(checkpoints), err
}

func (s Stage) progressOf(checkpoints []*document.Document[Checkpoint]) Progress {
	p := Progress{Job: s.Job, Stage: s.Name}
	owners := map[string]bool{}
	var latest time.Time
	for index, r := range s.Ranges {
		at := checkpoints[index].Value
		p.include(r, at)
		p.server(cmp.Or(r.Server, phase.StoreName(r.Side))).include(r, at)
		p.Add(at.Counts)
		p.Beats += at.Beat
		p.Problem = cmp.Or(p.Problem, at.Problem)
		// A worker that was killed leaves its name behind.
		if at.Done || at.Owner == "" || time.Since(at.Heard) >= 2*leaseTTL {
			continue
		}
		owners[at.Owner] = true
		if at.Waiting != "" && at.Heard.After(latest) {
			p.Waiting = at.Waiting
			latest = at.Heard
		}
	}
	p.Workers = len(owners)
	return p
}

func (p *Progress) server(name string) *ServerProgress {
	index, known := slices.BinarySearchFunc(p.Servers, name, func(s ServerProgress, name string) int { return strings.Compare(s.Server, name) })
	if !known {
		p.Servers = slices.Insert(p.Servers, index, ServerProgress{Server: name})
	}
	return &p.Servers[index]
}
