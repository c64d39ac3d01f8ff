package check

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/base/frequent"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
)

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

// tally counts the rows of the largest partitions.
type tally frequent.Counts[partition]

func (t tally) add(p partition) {
	p.Value = strings.Clone(p.Value) // or it would keep its whole row
	frequent.Counts[partition](t).Add(p, maxTallied)
}

// huge returns the largest partitions of an index, or with none of the histories, and the rows of the largest.
func (t tally) huge(index string, scale float64) (examples []string, most int64) {
	found := slices.DeleteFunc(slices.Collect(maps.Keys(t)), func(p partition) bool {
		return p.Index != index || t[p] < fewestHits || float64(t[p])*scale < hugeRows
	})
	slices.SortFunc(found, func(a, b partition) int { return cmp.Or(cmp.Compare(t[b], t[a]), cmp.Compare(a.Value, b.Value)) })
	for _, p := range found[:min(len(found), maxExamples)] {
		rows := int64(float64(t[p]) * scale)
		examples, most = append(examples, fmt.Sprintf("%q: about %d events", p.Value, rows)), max(most, rows)
	}
	return examples, most
}

func (t *table) checkPartitions(s *sample) {
	// A sample is a few runs of neighbouring keys, so it overstates whatever lies together there.
	scale := s.scale
	if strings.EqualFold(t.Key[0], t.mapping.UserID) {
		scale = 1
	}
	if users, _ := s.partitions.huge("", scale); len(users) > 0 {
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
	values, most := s.partitions.huge(index.Name, scale)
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

// checkTwins has the server look, as only it knows which values its collation merges.
func (t *table) checkTwins(ctx context.Context) {
	user := t.column(t.mapping.UserID)
	if user.Collation == "" {
		return
	}
	rows, scope := fmt.Sprintf("SELECT %s u, (%s\n) kept FROM %s", mysql.QuoteName(user.Name), cmp.Or(t.mapping.Where, "TRUE"), mysql.QuoteName(t.mapping.Name)), ""
	if !t.server.full {
		rows += fmt.Sprintf(" ORDER BY %s DESC LIMIT %d", mysql.QuoteName(t.Key[0]), twinRows)
		scope = fmt.Sprintf(" among its last %d rows", twinRows)
	}
	twins, err := cmp.Or(t.server.replica, t.server.primary).twins(ctx, rows)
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

func (c *connection) twins(ctx context.Context, users string) (twins []string, err error) {
	const spelling = "CAST(CONVERT(u USING utf8mb4) AS BINARY)"
	rows, err := c.QueryContext(ctx, fmt.Sprintf(
		"SELECT MIN(%[1]s) a, MAX(%[1]s) b, COUNT(DISTINCT %[1]s) n FROM (%s) users WHERE kept GROUP BY u HAVING n > 1 LIMIT %d", spelling, users, maxExamples))
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var first, last string
		var spellings int
		if err := rows.Scan(&first, &last, &spellings); err != nil {
			return nil, err
		}
		twins = append(twins, fmt.Sprintf("%d spellings, such as %q and %q", spellings, first, last))
	}
	return twins, rows.Err()
}
