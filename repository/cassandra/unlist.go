package cassandra

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/gocql/gocql"
	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// unlistMargin is more than a write can last, or clocks differ. A write lists its bucket as it begins, and its entry
// may not be there yet, so a listing that is newer than this must stay.
const unlistMargin = time.Hour

// listing is a row of the table buckets. It holds an indexed value, which may be personal.
type listing struct {
	List  []byte `json:"list"`
	Start int64  `json:"start"`
}

func (l listing) partition() []byte { return appendBucket(slices.Clip(l.List), l.Start) }

// postponedListing is a listing that could not be checked or deleted yet.
type postponedListing struct {
	Listing listing   `json:"listing"`
	Due     time.Time `json:"due"`
}

var postponedRow = family.EmptiedBuckets.Row("")

// cell has the time in its field, so that removing a note that is due cannot remove a new one of the same bucket.
func (p postponedListing) cell() (driver.Cell, error) {
	field := appendBucket(p.Listing.partition(), p.Due.Truncate(unlistMargin/2).UnixMicro())
	value, err := document.Encode(p)
	return driver.Cell{Field: string(field), Value: value}, err
}

// probeCounts limits how often a process asks whether a bucket is empty. Each probe passes the tombstones of earlier
// erasures, so probing a busy bucket after every batch would take time in the square of its size.
type probeCounts struct {
	mu     sync.Mutex
	counts map[uint64]uint8 // by the hash of the partition key
}

const (
	probesPerBucket = 4
	countedBuckets  = 1 << 17
	probesAtOnce    = 4
)

// allow counts a probe, unless the bucket has had its share.
func (p *probeCounts) allow(partition string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.counts == nil || len(p.counts) >= countedBuckets {
		p.counts = map[uint64]uint8{}
	}
	hash := xxhash.Sum64String(partition)
	if p.counts[hash] == probesPerBucket {
		return false
	}
	p.counts[hash]++
	return true
}

// unlistEmptied deletes the listings of the buckets that an erasure has emptied, or leaves them to UnlistPostponed.
func (s *Store) unlistEmptied(ctx context.Context, lookups []driver.Extent) error {
	listings := map[string]listing{}
	for _, extent := range lookups {
		if stored, width := s.storedAs(extent.Partition); width > 0 {
			l := listing{appendPartition(nil, stored, width), width.start(extent.From.Time)}
			listings[string(l.partition())] = l
		}
	}
	now := time.UnixMicro(s.nextTimestamp())
	var mu sync.Mutex
	var postponed []driver.Cell
	group, probing := errgroup.WithContext(ctx)
	group.SetLimit(probesAtOnce)
	for partition, l := range listings {
		group.Go(func() error {
			if s.probes.allow(partition) {
				if settled, err := s.unlistIfEmpty(probing, l, now); settled || err != nil {
					return err
				}
			}
			cell, err := postponedListing{l, now.Add(unlistMargin)}.cell()
			mu.Lock()
			defer mu.Unlock()
			postponed = append(postponed, cell)
			return err
		})
	}
	if err := group.Wait(); err != nil || len(postponed) == 0 {
		return err
	}
	return s.LocalTable().Set(ctx, postponedRow, postponed, 0)
}

// UnlistPostponed deletes the listings of emptied buckets that were too new or too busy for Erase, or that a data centre
// held up. Call it now and then.
func (s *Store) UnlistPostponed(ctx context.Context) error {
	return s.unlistDue(ctx, time.UnixMicro(s.nextTimestamp()))
}

func (s *Store) unlistDue(ctx context.Context, now time.Time) error {
	table := s.LocalTable()
	return driver.EachCell(ctx, table, postponedRow, "", func(cell driver.Cell) error {
		postponed, err := document.Decode[postponedListing](cell.Value)
		if err != nil || !now.After(postponed.Due) {
			return err
		}
		if settled, err := s.unlistIfEmpty(ctx, postponed.Listing, now); !settled || err != nil {
			return err
		}
		return table.Remove(ctx, postponedRow, cell.Field)
	})
}

// unlistIfEmpty reports whether the listing is gone now, or is needed for an entry.
func (s *Store) unlistIfEmpty(ctx context.Context, l listing, now time.Time) (settled bool, err error) {
	partition := l.partition()
	err = s.use(ctx, func(session *session) error {
		// Another data centre may have an entry that this one has missed.
		for _, consistency := range []gocql.Consistency{gocql.LocalQuorum, gocql.EachQuorum} {
			rows := session.query(ctx, partition, anyLookup, partition).Consistency(consistency).Iter()
			settled = rows.NumRows() > 0
			err := rows.Close()
			if isTombstoneFailure(err) || (consistency == gocql.EachQuorum && LacksQuorum(err)) {
				return nil
			}
			if err != nil || settled {
				return err
			}
		}
		if err := session.query(ctx, l.List, unlistBucket, l.List, l.Start).WithTimestamp(now.Add(-unlistMargin).UnixMicro()).Exec(); err != nil {
			return err
		}
		left := session.query(ctx, l.List, listedBuckets, l.List, l.Start, l.Start).Iter()
		settled = left.NumRows() == 0
		return left.Close()
	})
	return settled, err
}
