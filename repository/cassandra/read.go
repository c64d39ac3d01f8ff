package cassandra

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// A page arrives whole before its rows can be counted. firstPageRows bounds the first at 2 MiB, since no body in it
	// is over maxPagedBytes, and the later ones aim at readPageBytes.
	firstPageRows = 128
	readPageRows  = 1024
	readPageBytes = 2 << 20
	// readAttempts is how often a page is read whose large rows keep changing. After that, the removed ones are left out.
	readAttempts = 4
)

// Read takes one query for a usual page. In an index with buckets it also reads their list, unless the range ends in a bucket that
// holds enough rows, as it does on most pages but the first.
func (s *Store) Read(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	if r.Limit < 1 {
		return driver.Slice{}, fmt.Errorf("%w: a read needs a limit of 1 or more", driver.ErrInvalid)
	}
	if r.From.Compare(r.Before) >= 0 {
		return driver.Slice{Store: s.Name()}, nil
	}
	for attempt := 1; ; attempt++ {
		read, err := s.readOnce(ctx, partition, r)
		if err != nil {
			return driver.Slice{}, err
		}
		// What has replaced a removed row is missing from this page.
		rows := slices.DeleteFunc(read.rows, wasRemoved)
		if len(rows) == len(read.rows) || attempt >= readAttempts && (len(rows) > 0 || !read.more) {
			return driver.Slice{Rows: driver.DropDuplicates(rows), More: read.more, Store: s.Name()}, nil
		}
		read.budget.Release(read.held)
	}
}

func (s *Store) readOnce(ctx context.Context, partition driver.Partition, r driver.Range) (*reading, error) {
	read := &reading{
		rowReader: rowReader{table: tableOf(partition), maxBytes: driver.PageBytes}, of: partition, limit: min(r.Limit, math.MaxInt32-1),
		wanted: keyRange{appendKey(nil, partition, r.From), appendKey(nil, partition, r.Before)}, budget: driver.BudgetOf(ctx),
	}
	return read, s.use(ctx, func(session *session) (err error) {
		read.session = session
		width := s.widthOf(partition)
		if key := appendPartition(nil, partition, width); width == 0 {
			err = read.within(ctx, read.wanted, key)
		} else {
			err = read.buckets(ctx, key, width, r, s.bucketHints[partition.Index])
		}
		if err != nil {
			return err
		}
		return read.fetchLarge(ctx)
	})
}

// reading is a Read under way.
type reading struct {
	rowReader
	of          driver.Partition
	wanted      keyRange
	limit, keys int
	budget      driver.Budget
	held        int  // of the budget
	more        bool // a row was seen that did not fit
}

// within reads a range of keys from the partitions, in order. It splits a range with too many tombstones for one query.
func (r *reading) within(ctx context.Context, keys keyRange, partitions ...[]byte) error {
	start := *r
	err := r.query(ctx, keys, partitions)
	if !isTombstoneFailure(err) {
		return err
	}
	r.budget.Release(r.held - start.held)
	*r = start // a later page may have failed
	if len(partitions) > 1 {
		for _, partition := range partitions {
			if err := r.within(ctx, keys, partition); err != nil || r.more {
				return err
			}
		}
		return nil
	}
	parts, splitErr := r.session.splitKeys(ctx, r.table, token(partitions[0]), keys)
	if parts == nil {
		return cmp.Or(splitErr, err)
	}
	for _, part := range parts {
		if err := r.within(ctx, part, partitions...); err != nil || r.more {
			return err
		}
	}
	return nil
}

func (r *reading) query(ctx context.Context, keys keyRange, partitions [][]byte) error {
	statement, from := r.table.read, any(partitions[0])
	if len(partitions) > 1 {
		statement, from = readBuckets, partitions
	}
	var state []byte
	for {
		rows, bytes := r.nextPage()
		err := r.session.runSized(ctx, bytes, func(s *session) (err error) {
			results := s.query(ctx, partitions[0], statement, from, keys.From, keys.Before).PageSize(rows).PageState(state).Iter()
			r.rows = slices.Grow(r.rows, results.NumRows())
			for err == nil && !r.more && r.next(results) {
				err = r.take()
			}
			state = results.PageState()
			return cmp.Or(err, results.Close())
		})
		if err != nil || r.more || len(state) == 0 {
			return err
		}
	}
}

// nextPage returns how many rows to ask for, and the bytes to expect going by the rows so far.
func (r *reading) nextPage() (rows, bytes int) {
	wanted := r.limit - r.keys + 1
	if len(r.rows) == 0 {
		return min(wanted, firstPageRows), 0
	}
	rowBytes := min(r.bytes/len(r.rows)+1, maxPagedBytes)
	rows = min(wanted, readPageRows, readPageBytes/rowBytes)
	return rows, rows * rowBytes
}

// take keeps the row that next found, if it fits or has the same key as the last. Since a body is part of the
// clustering key, repairing a damaged row stores a duplicate beside it.
func (r *reading) take() error {
	row, largeBytes, err := r.parse(r.of)
	if n := len(r.rows); n == 0 || r.rows[n-1].Key != row.Key {
		if r.keys == r.limit || r.full() {
			r.more = true
			return nil
		}
		r.keys++
	}
	r.keep(row, largeBytes)
	size := row.Size() + largeBytes
	r.held += size
	return cmp.Or(err, r.budget.Hold(size))
}

const (
	// maxBucketsAtOnce is within what hosted clusters allow in one IN.
	maxBucketsAtOnce = 16
	listingPageRows  = 128
)

// bucketHint is the bucket in which an index's recent first pages began. Those of busy values all begin in the current one,
// so a read can start on it while it still waits for the list of buckets.
// A wrong hint only wastes a query, so the two fields need not change as one.
type bucketHint struct {
	start    atomic.Int64
	repeated atomic.Bool
}

func (h *bucketHint) saw(start int64) {
	previous := h.start.Swap(start)
	h.repeated.Store(start == previous)
}

// buckets reads the listed buckets from the newest down, and more at a time for as long as the page is not full.
func (r *reading) buckets(ctx context.Context, list []byte, width bucketWidth, asked driver.Range, likely *bucketHint) error {
	list = slices.Clip(list)
	oldest, newest := width.start(asked.From.Time), width.start(asked.Before.Time)
	firstPage := asked.Before.Time > maxTime
	if !firstPage && !asked.Audit { // this bucket is read even if it is not listed
		if err := r.within(ctx, r.wanted, appendBucket(list, newest)); err != nil || r.more || newest == oldest {
			return err
		}
		newest -= int64(width)
	}
	guess := likely.start.Load()
	var adopt func() error
	if firstPage && likely.repeated.Load() {
		adopt = r.ahead(ctx, appendBucket(list, guess))
	}

	starts := r.session.query(ctx, list, listedBuckets, list, oldest, newest).PageSize(listingPageRows).Iter()
	var start int64
	previous := int64(math.MaxInt64)
	for size := 1; !r.more; size = min(4*size, maxBucketsAtOnce) {
		var keys [][]byte
		for len(keys) < size && starts.Scan(&start) {
			if start != previous { // a bucket is listed once for each retention
				keys = append(keys, appendBucket(list, start))
				previous = start
			}
		}
		if len(keys) == 0 {
			break
		}
		if size == 1 && firstPage {
			likely.saw(start)
		}
		var err error
		if size == 1 && adopt != nil && start == guess {
			err = adopt()
		} else {
			err = r.within(ctx, r.wanted, keys...)
		}
		if err != nil {
			return err
		}
	}
	return starts.Close()
}

// ahead starts to read a partition in the background, in case it is the first. Calling adopt makes its rows those of r.
func (r *reading) ahead(ctx context.Context, key []byte) (adopt func() error) {
	trial := *r
	done := make(chan error, 1)
	go func() { done <- trial.within(ctx, trial.wanted, key) }()
	return func() error {
		err := <-done
		*r = trial
		return err
	}
}
