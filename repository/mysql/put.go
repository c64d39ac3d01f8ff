package mysql

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// patience is how long a transaction may take while another server could have it.
	patience = 3 * time.Second
	// shunFor is how long a server that failed a write is used only if the others fail too.
	shunFor = 5 * time.Second
	// parallelTransactions is for each server, in one Put. More would contend for the same index pages.
	parallelTransactions = 2
)

// rowEntries are the entries of one row. They commit together, since a lookup finds only the rows of its own server.
type rowEntries []driver.Entry

// Put writes each row to the server that its user hashes to, or to the user's next server if that one fails.
func (s *Store) Put(ctx context.Context, batch driver.Batch) error {
	writable := *s.writable.Load()
	if len(writable) == 0 {
		return errors.New("mysql: none of the configured servers may take new rows")
	}
	p := putting{pending: groupByRow(batch.Entries), candidates: slices.Clone(writable)}
	for len(p.pending) > 0 && len(p.candidates) > 0 && ctx.Err() == nil {
		p.round(ctx, len(p.candidates) > 1)
	}
	// With nowhere else to go, a server that was merely slow is worth waiting for.
	for p.candidates = p.slow; len(p.pending) > 0 && len(p.candidates) > 0 && ctx.Err() == nil; {
		p.round(ctx, false)
	}
	if len(p.pending) > 0 {
		return errors.Join(p.failures, ctx.Err())
	}
	return nil
}

// putting is a Put under way.
type putting struct {
	pending          []rowEntries
	candidates, slow []*server
	failures         error
}

// round offers the pending rows to their servers, and strikes off those that fail.
func (p *putting) round(ctx context.Context, mayMove bool) {
	shares := share(p.pending, preferred(p.candidates))
	p.pending = nil
	var mu sync.Mutex
	var wg sync.WaitGroup
	for target, rows := range shares {
		wg.Go(func() {
			unwritten, err := target.put(ctx, rows, mayMove)
			if err == nil {
				return
			}
			mu.Lock()
			defer mu.Unlock()
			p.pending, p.failures = append(p.pending, unwritten...), errors.Join(p.failures, err)
			p.candidates = slices.DeleteFunc(p.candidates, func(s *server) bool { return s == target })
			if mayMove && errors.Is(err, context.DeadlineExceeded) {
				p.slow = append(p.slow, target)
			}
		})
	}
	wg.Wait()
}

func groupByRow(entries []driver.Entry) (rows []rowEntries) {
	start := 0
	for i := range entries {
		if i+1 == len(entries) || entries[i+1].Partition.IsHistory() || entries[i+1].Key != entries[i].Key {
			rows, start = append(rows, entries[start:i+1]), i+1
		}
	}
	return rows
}

// preferred leaves out the servers that failed a moment ago, unless all did.
func preferred(servers []*server) []*server {
	live := slices.DeleteFunc(slices.Clone(servers), func(s *server) bool { return isWithin(s.failedAt.Load(), shunFor) })
	if len(live) == 0 {
		return servers
	}
	return live
}

func isWithin(then *time.Time, period time.Duration) bool {
	return then != nil && time.Since(*then) < period
}

func share(rows []rowEntries, servers []*server) map[*server][]rowEntries {
	shares := map[*server][]rowEntries{}
	for _, row := range rows {
		home := homeOf(row[0].Key.UserID, servers)
		shares[home] = append(shares[home], row)
	}
	return shares
}

// homeOf is rendezvous hashing: adding or losing a server moves only the users that it gains or had.
func homeOf(user string, servers []*server) (home *server) {
	var highest uint64
	var hash xxhash.Digest
	for _, s := range servers {
		hash.ResetWithSeed(s.seed)
		_, _ = hash.WriteString(user)
		if score := hash.Sum64(); score >= highest {
			home, highest = s, score
		}
	}
	return home
}

// put returns the rows that may not have been written. It is impatient if they can move to another server.
func (s *server) put(ctx context.Context, rows []rowEntries, mayMove bool) (unwritten []rowEntries, err error) {
	// Transactions that lock rows in the same order do not deadlock.
	slices.SortFunc(rows, func(a, b rowEntries) int {
		if order := strings.Compare(a[0].Key.UserID, b[0].Key.UserID); order != 0 {
			return order
		}
		return a[0].Key.Compare(b[0].Key)
	})
	transactions := chunks(rows, func(row rowEntries) int {
		size := len(row[0].Attributes.JSON()) + len(row[0].Type)
		for _, entry := range row {
			size += len(entry.Partition.Index) + len(entry.Partition.Value) + len(entry.Key.ID) + 2*len(entry.Key.UserID)
		}
		return size
	})
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(parallelTransactions)
	for i, rows := range transactions {
		group.Go(func() error {
			err := s.insert(groupCtx, rows, mayMove)
			if err == nil {
				transactions[i] = nil
			}
			return err
		})
	}
	if err = group.Wait(); err == nil {
		s.failedAt.Store(nil)
	} else if !errors.Is(ctx.Err(), context.Canceled) {
		s.failedAt.Store(new(time.Now()))
	}
	return slices.Concat(transactions...), err
}

func (s *server) insert(ctx context.Context, rows []rowEntries, mayMove bool) error {
	if err := ctx.Err(); err != nil {
		return s.explain(err)
	}
	statements := inserts(rows)
	if mayMove {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	return s.use(ctx, func() error { return s.transact(ctx, statements) })
}
