package mysql

import (
	"bytes"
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
	// attemptTimeout bounds a transaction that another server could take instead, and the first attempt at a read.
	attemptTimeout = 3 * time.Second
	// avoidFor is how long a server that failed a write is used only if the others fail too.
	avoidFor = 5 * time.Second
	// parallelTransactions is for each server, in one Put. More would contend for the same index pages.
	parallelTransactions = 2
)

// rowEntries are the entries of one row. They commit together, since a lookup finds only the rows of its own server.
type rowEntries []driver.Entry

// Put writes each row to the server that its user hashes to, or to the user's next server if that one fails.
// It removes entries afterwards, so that a reader does not miss an event that is being replaced.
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
	p.candidates = p.slow
	for len(p.pending) > 0 && len(p.candidates) > 0 && ctx.Err() == nil {
		p.round(ctx, false)
	}
	if len(p.pending) > 0 {
		return errors.Join(p.failures, ctx.Err())
	}
	if len(batch.Remove) > 0 {
		return s.Delete(ctx, batch.Remove)
	}
	return nil
}

// putting is a Put under way.
type putting struct {
	pending          []rowEntries
	candidates, slow []*server
	failures         error
}

// round sends the pending rows to their servers. A server that fails is no longer a candidate.
func (p *putting) round(ctx context.Context, mayMove bool) {
	byServer := groupByServer(p.pending, preferred(p.candidates))
	p.pending = nil
	var mu sync.Mutex
	var wg sync.WaitGroup
	for target, rows := range byServer {
		wg.Go(func() {
			unwritten, err := target.put(ctx, rows, mayMove)
			if err == nil {
				return
			}
			mu.Lock()
			defer mu.Unlock()
			p.pending = append(p.pending, unwritten...)
			p.failures = errors.Join(p.failures, err)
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
			rows = append(rows, entries[start:i+1])
			start = i + 1
		}
	}
	return rows
}

// preferred leaves out the servers that failed a moment ago, unless all did.
func preferred(servers []*server) []*server {
	live := slices.DeleteFunc(slices.Clone(servers), func(s *server) bool { return isWithin(s.failedAt.Load(), avoidFor) })
	if len(live) == 0 {
		return servers
	}
	return live
}

func isWithin(then *time.Time, period time.Duration) bool {
	return then != nil && time.Since(*then) < period
}

func groupByServer(rows []rowEntries, servers []*server) map[*server][]rowEntries {
	byServer := map[*server][]rowEntries{}
	for _, row := range rows {
		home := homeOf(row[0].Key.UserID, servers)
		byServer[home] = append(byServer[home], row)
	}
	return byServer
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

// put returns the rows that may not have been written. It times out early if they can move to another server.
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
	err = group.Wait()
	if err == nil {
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
		ctx, cancel = context.WithTimeout(ctx, attemptTimeout)
		defer cancel()
	}
	return s.use(ctx, func() error { return s.transact(ctx, statements) })
}

const insertedColumns = "user_id, row_key, time, id, version, marker, type, retracted, attributes"

var (
	// An equal row is left as it is, which writes nothing to the logs.
	insertRows = newInsert(byUser.table, insertedColumns, "time=VALUES(time), id=VALUES(id), version=VALUES(version), marker=VALUES(marker), "+
		"type=VALUES(type), retracted=VALUES(retracted), attributes=VALUES(attributes)")
	insertLookups = newInsert(byValue.table, "entry, user_id", "user_id=VALUES(user_id)")
)

// inserts returns the statements that store rows, which are in the order of byUser.
func inserts(rows []rowEntries) []statement {
	type lookup struct {
		entry []byte
		user  any // boxed once for each row
	}
	const usualKeyBytes = 96
	rowValues := strings.Count(insertedColumns, ",") + 1
	args := make([]any, 0, len(rows)*rowValues)
	lookups := make([]lookup, 0, len(rows)*(len(rows[0])-1))
	keys := make([]byte, 0, len(rows)*len(rows[0])*usualKeyBytes)
	var key []byte
	for _, row := range rows {
		k := &row[0].Key
		user := any(k.UserID)
		key = k.Append(key[:0])
		for _, entry := range row {
			start := len(keys)
			if entry.Partition.IsHistory() {
				keys = append(keys, key...)
				args = append(args, user, keys[start:], time.UnixMicro(k.Time).UTC(), k.ID, k.Version, k.Marker, entry.Type, entry.Retracted, entry.Attributes.JSON())
			} else {
				keys = append(appendPartition(keys, entry.Partition), key...)
				lookups = append(lookups, lookup{keys[start:], user})
			}
		}
	}
	slices.SortFunc(lookups, func(a, b lookup) int { return bytes.Compare(a.entry, b.entry) })
	lookupArgs := make([]any, 0, 2*len(lookups))
	for _, l := range lookups {
		lookupArgs = append(lookupArgs, l.entry, l.user)
	}
	return append(insertRows.statements(len(args)/rowValues, args), insertLookups.statements(len(lookups), lookupArgs)...)
}
