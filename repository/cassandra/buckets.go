package cassandra

import (
	"context"
	"math"
	"slices"
	"sync"

	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// maxBucketsAtOnce is within what hosted clusters allow in one IN.
	maxBucketsAtOnce = 16
	listingPageRows  = 128
)

// hunch is the bucket that an index's first pages have been starting in, as those of busy values all do.
type hunch struct {
	mu       sync.Mutex
	start    int64
	repeated bool
}

func (h *hunch) get() (start int64, ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.start, h.repeated
}

func (h *hunch) saw(start int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.start, h.repeated = start, start == h.start
}

// buckets reads the listed buckets from the newest down, more of them at once the sparser they prove.
func (r *reading) buckets(ctx context.Context, list []byte, width bucketWidth, within driver.Range, likely *hunch) error {
	list = slices.Clip(list)
	oldest, newest := width.start(within.From.Time), width.start(within.Before.Time)
	firstPage := within.Before.Time > maxTime
	if !firstPage && !within.Audit { // this bucket is read even if it is not listed
		if err := r.partitions(ctx, appendBucket(list, newest)); err != nil || r.more || newest == oldest {
			return err
		}
		newest -= int64(width)
	}
	guess, guessed := likely.get()
	var adopt func() error
	if guessed && firstPage {
		adopt = r.ahead(ctx, appendBucket(list, guess))
	}

	starts := r.session.query(ctx, list, listedBuckets, list, oldest, newest).PageSize(listingPageRows).Iter()
	var start int64
	previous := int64(math.MaxInt64)
	for size := 1; !r.more; size = min(4*size, maxBucketsAtOnce) {
		var keys [][]byte
		for len(keys) < size && starts.Scan(&start) {
			if start != previous { // a bucket is listed once for each retention
				keys, previous = append(keys, appendBucket(list, start)), start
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
			err = r.partitions(ctx, keys...)
		}
		if err != nil {
			return err
		}
	}
	return starts.Close()
}

// ahead starts on a partition before it is known to be the first. Calling adopt makes its rows those of r.
func (r *reading) ahead(ctx context.Context, key []byte) (adopt func() error) {
	trial, done := *r, make(chan error, 1)
	go func() { done <- trial.partitions(ctx, key) }()
	return func() error {
		err := <-done
		*r = trial
		return err
	}
}
