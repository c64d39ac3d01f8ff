package check

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

const (
	// A sample takes up to samplePages pages, in turn from sampleSpans parts of the key's range.
	sampleSpans, samplePages = 8, 24
	sampleEvents             = 3
	maxCauses                = 10
)

// sample sums up the rows that a scan met.
type sample struct {
	// whole is set if it met them all. Otherwise each stands for scale rows of the table.
	whole    bool
	scale    float64
	filtered bool
	took     time.Duration

	rows, expired, rejected int64
	entries, bytes          int64
	oldest, newest          int64
	events                  []string
	causes                  []*cause
	partitions              tally
}

// cause is one reason for which rows are rejected.
type cause struct {
	text     string
	rows     int64
	examples []string
}

func (t *table) scan(ctx context.Context, opened *oldtable.Table) (*sample, error) {
	spans, err := opened.Split(ctx, sampleSpans)
	if err != nil {
		return nil, err
	}
	type place struct {
		driver.Span
		cursor []byte
	}
	var queue []place
	for _, span := range spans {
		queue = append(queue, place{Span: span})
	}
	schema, buckets := driver.Schema{Retention: time.Duration(t.server.cfg.Retention)}, map[string]time.Duration{}
	for _, index := range t.server.cfg.Indexes {
		schema.Indexes, buckets[index.Name] = append(schema.Indexes, driver.Index{Name: index.Name, Field: index.Field}), time.Duration(index.Bucket)
	}
	s := &sample{scale: 1, filtered: t.mapping.Where != "", partitions: tally{}}
	for pages := 0; len(queue) > 0 && (t.server.full || pages < samplePages); pages++ {
		at, start := queue[0], time.Now()
		page, err := opened.Scan(ctx, at.Span, at.cursor)
		if err != nil {
			return nil, err
		}
		s.took += time.Since(start)
		s.add(page, schema, buckets)
		if queue = queue[1:]; page.Next != nil {
			queue = append(queue, place{at.Span, page.Next})
		}
	}
	if s.whole = len(queue) == 0; !s.whole && s.rows > 0 {
		// The table's own estimate may be old, and the spans' come from the index as it is.
		var inSpans int64
		for _, span := range spans {
			inSpans += span.Rows
		}
		s.scale = max(float64(max(t.Rows, inSpans/2))/float64(s.rows), 1)
	}
	return s, nil
}

func (s *sample) add(page driver.ScanPage, schema driver.Schema, buckets map[string]time.Duration) {
	// What a stored entry has beside its texts: time, version, marker, digest and framing.
	const entryOverhead = 40
	s.rows += int64(len(page.Entries) + len(page.Rejected))
	for _, row := range page.Rejected {
		s.reject(row)
	}
	cutoff := schema.Cutoff(time.Now())
	var placed []driver.Entry
	for i, row := range page.Entries {
		if len(s.events) < sampleEvents && i == 0 {
			event := row.Event()
			s.events = append(s.events, string(event.AppendJSON(nil)))
		}
		if row.Key.Time < cutoff {
			s.expired++
			continue
		}
		if s.entries == 0 {
			s.oldest, s.newest = row.Key.Time, row.Key.Time
		}
		s.oldest, s.newest = min(s.oldest, row.Key.Time), max(s.newest, row.Key.Time)
		placed = schema.Place(placed[:0], row.Row)
		for _, entry := range placed {
			s.entries++
			s.bytes += int64(entryOverhead + len(row.Key.ID) + len(row.Key.UserID) + len(row.Type) + len(row.Attributes.JSON()))
			p := partition{Partition: entry.Partition}
			if width := buckets[p.Index].Microseconds(); width > 0 {
				p.bucket = row.Key.Time / width
			}
			s.partitions.add(p)
		}
	}
}

// particulars are what differs between rows that are rejected for one reason.
var particulars = regexp.MustCompile(`"(\\.|[^"\\])*"|\d+`)

func (s *sample) reject(row driver.Rejected) {
	s.rejected++
	kind := particulars.ReplaceAllString(row.Cause, "")
	i := slices.IndexFunc(s.causes, func(c *cause) bool { return particulars.ReplaceAllString(c.text, "") == kind })
	if i < 0 {
		if i = min(len(s.causes), maxCauses); i == len(s.causes) {
			s.causes = append(s.causes, &cause{text: row.Cause})
		}
		if i == maxCauses {
			s.causes[i].text = "other causes"
		}
	}
	c := s.causes[i]
	if c.rows++; len(c.examples) < maxExamples {
		c.examples = append(c.examples, row.Row)
	}
}

func (s *sample) scaled(count int64) int64 { return int64(float64(count) * s.scale) }

// total says how many rows of the table a count of the sample stands for.
func (s *sample) total(count int64) string {
	switch {
	case s.whole:
		return fmt.Sprint(count)
	case s.filtered: // the server's estimate includes the rows that the filter leaves out
		return fmt.Sprint("up to about ", s.scaled(count))
	default:
		return fmt.Sprint("about ", s.scaled(count))
	}
}

func (s *sample) scope() string {
	if s.whole {
		return ""
	}
	return fmt.Sprintf(", by the server's estimate and a sample of %d; --full counts them all", s.rows)
}

func (s *sample) size() size {
	return size{
		rows: s.scaled(s.rows), entries: s.scaled(s.entries), bytes: s.scaled(s.bytes),
		scan: time.Duration(s.scaled(int64(s.took))), counted: s.whole,
	}
}
