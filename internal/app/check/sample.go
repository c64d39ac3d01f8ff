package check

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/base/frequent"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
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
	partitions              frequent.Counts[partition] // the rows of the largest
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
	var inSpans int64
	for _, span := range spans {
		queue = append(queue, place{Span: span})
		inSpans += span.Rows
	}
	schema := driver.Schema{Retention: time.Duration(t.server.cfg.Retention)}
	buckets := map[string]time.Duration{}
	for _, index := range t.server.cfg.Indexes {
		schema.Indexes = append(schema.Indexes, driver.Index{Name: index.Name, Field: index.Field})
		buckets[index.Name] = time.Duration(index.Bucket)
	}
	s := &sample{scale: 1, filtered: t.mapping.Where != "", partitions: frequent.Counts[partition]{}}
	for pages := 0; len(queue) > 0 && (t.server.full || pages < samplePages); pages++ {
		at := queue[0]
		start := time.Now()
		page, err := opened.Scan(ctx, at.Span, at.cursor)
		if err != nil {
			return nil, err
		}
		s.took += time.Since(start)
		s.add(page, schema, buckets)
		queue = queue[1:]
		if page.Next != nil {
			queue = append(queue, place{at.Span, page.Next})
		}
	}
	s.whole = len(queue) == 0
	if !s.whole && s.rows > 0 {
		// The catalogue's estimate may be old, while those of the spans come from the current index.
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
			p.Value = strings.Clone(p.Value) // so that it does not keep its whole row in memory
			s.partitions.Add(p, maxTallied)
		}
	}
}

// particulars matches the quoted values and numbers in a cause, which differ between rows that are rejected for one reason.
var particulars = regexp.MustCompile(`"(\\.|[^"\\])*"|\d+`)

func (s *sample) reject(row driver.Rejected) {
	s.rejected++
	kind := particulars.ReplaceAllString(row.Cause, "")
	i := slices.IndexFunc(s.causes, func(c *cause) bool { return particulars.ReplaceAllString(c.text, "") == kind })
	if i < 0 {
		i = min(len(s.causes), maxCauses)
		if i == len(s.causes) {
			s.causes = append(s.causes, &cause{text: row.Cause})
		}
		if i == maxCauses {
			s.causes[i].text = "other causes"
		}
	}
	c := s.causes[i]
	c.rows++
	if len(c.examples) < maxExamples {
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

func (s *sample) estimate() Estimate {
	return Estimate{
		Rows: s.scaled(s.rows), Entries: s.scaled(s.entries), Bytes: s.scaled(s.bytes),
		ScanSeconds: s.took.Seconds() * s.scale, Exact: s.whole,
	}
}

const (
	// hugeRows is the size of a partition from which Cassandra's compaction and repair begin to suffer.
	hugeRows = 100_000
	// fewestHits is how often a sample must meet a value before its share says anything.
	fewestHits = 30
	maxTallied = 200_000
	twinRows   = 100_000
)

// partition is one of Cassandra's.
type partition struct {
	driver.Partition
	bucket int64
}

// huge describes the largest partitions of an index, and returns the rows of the largest. The empty index means the histories.
func (s *sample) huge(index string, scale float64) (examples []string, most int64) {
	hits := s.partitions
	found := slices.DeleteFunc(slices.Collect(maps.Keys(hits)), func(p partition) bool {
		return p.Index != index || hits[p] < fewestHits || float64(hits[p])*scale < hugeRows
	})
	slices.SortFunc(found, func(a, b partition) int { return cmp.Or(cmp.Compare(hits[b], hits[a]), cmp.Compare(a.Value, b.Value)) })
	for _, p := range found[:min(len(found), maxExamples)] {
		rows := int64(float64(hits[p]) * scale)
		examples = append(examples, fmt.Sprintf("%q: about %d events", p.Value, rows))
		most = max(most, rows)
	}
	return examples, most
}

func (t *table) checkPartitions(s *sample) {
	// A sample is a few runs of neighbouring keys, so it overstates whatever lies together there.
	scale := s.scale
	if strings.EqualFold(t.Key[0], t.mapping.UserID) {
		scale = 1
	}
	if users, _ := s.huge("", scale); len(users) > 0 {
		t.warn("huge users", "some users have over %d events, which makes partitions that Cassandra is slow to compact and repair", hugeRows).showing(users).
			fix("if they are robots, or stand for anyone unknown, leave them out with where")
	} else if s.whole {
		t.ok("huge users", "no user has %d events", hugeRows)
	} else {
		t.ok("huge users", "the sample shows none")
	}
	for _, index := range t.server.cfg.Indexes {
		t.checkBucket(s, index)
	}
}

func (t *table) checkBucket(s *sample, index config.Index) {
	scale, period := s.scale, time.Duration(s.newest-s.oldest)*time.Microsecond
	if index.Bucket != 0 {
		scale, period = 1, time.Duration(index.Bucket)
	}
	values, most := s.huge(index.Name, scale)
	if len(values) == 0 {
		return
	}
	bucket := time.Minute
	for _, width := range []time.Duration{10 * time.Minute, time.Hour, 24 * time.Hour, 7 * 24 * time.Hour, 30 * 24 * time.Hour} {
		if width.Seconds()*float64(most) <= period.Seconds()*hugeRows {
			bucket = width
		}
	}
	t.warn("buckets", "the index %s would have partitions of over %d events in Cassandra", index.Name, hugeRows).showing(values).
		fix("give it bucket: %s, and a new name if `migrator init` has recorded it", config.Duration(bucket))
}

// checkTwins looks for twins: user ids that MySQL's collation takes for equal, and Crossfade does not. The server has to
// search, since only it knows its collation.
func (t *table) checkTwins(ctx context.Context) {
	user := t.column(t.mapping.UserID)
	if user.Collation == "" {
		return
	}
	rows := fmt.Sprintf("SELECT %s u, (%s\n) kept FROM %s", mysql.QuoteName(user.Name), cmp.Or(t.mapping.Where, "TRUE"), mysql.QuoteName(t.mapping.Name))
	scope := ""
	if !t.server.full {
		rows += fmt.Sprintf(" ORDER BY %s DESC LIMIT %d", mysql.QuoteName(t.Key[0]), twinRows)
		scope = fmt.Sprintf(" among its last %d rows", twinRows)
	}
	const spelling = "CAST(CONVERT(u USING utf8mb4) AS BINARY)"
	search := fmt.Sprintf(
		"SELECT MIN(%[1]s) a, MAX(%[1]s) b, COUNT(DISTINCT %[1]s) n FROM (%s) users WHERE kept GROUP BY u HAVING n > 1 LIMIT %d", spelling, rows, maxExamples)
	var twins []string
	var first, last, spellings string
	err := cmp.Or(t.server.replica, t.server.primary).eachRow(ctx, search, []any{&first, &last, &spellings}, func() {
		twins = append(twins, fmt.Sprintf("%s spellings, such as %q and %q", spellings, first, last))
	})
	switch {
	case err != nil:
		t.warn("twins", "they could not be looked for: %v", err).fix("run the check again")
	case len(twins) > 0:
		t.warn("twins", "%s has values%s that %s takes for one user, and Crossfade for several", user.Name, scope, user.Collation).showing(twins).
			fix("if they are one user, give the rows one spelling, or map user_id to a generated column that does")
	default:
		t.ok("twins", "no two users differ only in case, accents or trailing spaces%s", scope)
	}
}
