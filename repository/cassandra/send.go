package cassandra

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gocql/gocql"

	"github.com/crossfade/crossfade/internal/base/periodic"
)

const (
	// maxSenders bounds the batches under way for a store's long writes. A sender keeps its slot until its plan is sent,
	// which wakes fewer goroutines than a slot for each batch, and lets the server go through one plan's tokens at a time.
	maxSenders = 192
	// A write of up to this many rows does not wait for a slot, so it is not held up by long ones.
	shortWriteRows   = 1024
	maxBytesInFlight = 8 << 20
)

// retryPauses are short: they cover a lost connection or a slow replica, and leave an outage to the caller.
// A retry.Policy would allocate for every batch that succeeds.
var retryPauses = []time.Duration{20 * time.Millisecond, 200 * time.Millisecond}

// send applies writes that can safely be repeated, and stops at the first that keeps failing.
func (s *Store) send(ctx context.Context, p *plan, consistency gocql.Consistency) error {
	if len(p.writes) == 0 {
		return nil
	}
	return s.use(ctx, func(session *session) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		batches := p.pack(session.batchBytes, session.router.ring().replicaSet)
		workers := min(len(batches), maxSenders)
		results := make(chan error, workers)
		w := &sending{store: s, session: session, plan: p, consistency: consistency, batches: batches}
		for range workers {
			go func() { results <- w.work(ctx) }()
		}
		// A worker that is stuck on a full socket is left behind, since the driver does not interrupt it.
		for w.sent.Load() < int64(len(batches)) {
			select {
			case err := <-results:
				if err != nil {
					return err
				}
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	})
}

// sending is a send under way.
type sending struct {
	store       *Store
	session     *session
	consistency gocql.Consistency
	plan        *plan
	batches     []batch
	taken, sent atomic.Int64
}

// work is one sender, which takes a batch at a time until none is left.
func (w *sending) work(ctx context.Context) error {
	if len(w.plan.writes) > shortWriteRows {
		if err := w.store.senders.Acquire(ctx, 1); err != nil {
			return err
		}
		defer w.store.senders.Release(1)
	}
	for i := w.taken.Add(1); i <= int64(len(w.batches)); i = w.taken.Add(1) {
		if err := w.send(ctx, w.batches[i-1]); err != nil {
			return err
		}
		w.sent.Add(1)
	}
	return nil
}

func (w *sending) send(ctx context.Context, b batch) error {
	weight := min(int64(b.size), maxBytesInFlight)
	if err := w.store.inFlight.Acquire(ctx, weight); err != nil {
		return err
	}
	defer w.store.inFlight.Release(weight)

	request := newRequest(w.plan, b.writes, w.session.listedRows)
	defer requests.Put(request)
	execute := func(s *session) error {
		return request.execute(ctx, s, w.consistency, cmp.Or(w.plan.stamp, w.store.nextTimestamp()))
	}
	attempt := func() error { return w.session.runSized(ctx, b.size, execute) }
	err := attempt()
	for _, pause := range retryPauses {
		if err == nil || isRefusal(err) {
			break
		}
		if err := periodic.Sleep(ctx, pause); err != nil {
			return err
		}
		err = attempt()
	}
	return err
}

// isRefusal reports whether the server rejected the request itself, so that repeating it cannot help.
func isRefusal(err error) bool {
	return isCode(err, gocql.ErrCodeInvalid, "") || isCode(err, gocql.ErrCodeUnauthorized, "")
}

// raw is a value in its wire form. The driver sends a pointer to one without copying or allocating.
type raw []byte

func (r *raw) MarshalCQL(gocql.TypeInfo) ([]byte, error) { return *r, nil }

// request is a batch in the driver's form. Its slices only grow while it is built, so what points into them stays valid.
type request struct {
	partition, values []byte
	raws              []raw
	args              []any
	// whole is one statement that takes the args, which costs both sides less than entries. If it is empty, there are entries.
	whole   string
	entries []gocql.BatchEntry
}

var requests = sync.Pool{New: func() any { return new(request) }}

// newRequest puts the keys of one partition in a list, if they are no more than listedRows.
func newRequest(p *plan, writes []write, listedRows int) *request {
	r := requests.Get().(*request)
	r.values, r.raws, r.args, r.entries, r.whole = r.values[:0], r.raws[:0], r.args[:0], r.entries[:0], ""
	first := &writes[0]
	s := p.statements[first.statement]
	alike := len(p.partition(first)) > 0 && !slices.ContainsFunc(writes, func(w write) bool { return w.statement != first.statement })
	if alike && s.listed != "" && len(writes) > 1 && len(writes) <= listedRows &&
		!slices.ContainsFunc(writes, func(w write) bool { return !bytes.Equal(p.lead(&w), p.lead(first)) }) {
		r.whole = s.listed
		r.bindList(p, s, writes)
		return r
	}
	if alike {
		r.whole = s.batches[len(writes)]
	}
	r.bindEach(p, writes)
	return r
}

func (r *request) bindEach(p *plan, writes []write) {
	// The writes are scattered over the plan. Copying them in a loop of its own lets the CPU overlap the cache misses.
	for i := range writes {
		r.values = p.appendFrom(r.values, &writes[i], writes[i].start)
	}
	next := r.values
	for _, w := range writes {
		first := len(r.args)
		size := int(w.end-w.start) + len(p.tails[w.tail])
		s := p.statements[w.statement]
		r.bind(s, next[:size])
		switch args := r.args[first:]; {
		case r.whole != "":
		case s.remove != nil:
			r.entries = append(r.entries, gocql.BatchEntry{Stmt: s.remove.text, Args: args[:2]}, gocql.BatchEntry{Stmt: s.put.text, Args: args[2:]})
		default:
			r.entries = append(r.entries, gocql.BatchEntry{Stmt: s.text, Args: args})
		}
		next = next[size:]
	}
}

// bindList takes writes that differ only in their clustering keys.
func (r *request) bindList(p *plan, s *statement, writes []write) {
	r.values = append(r.values, p.lead(&writes[0])...)
	if s.remove == nil {
		r.appendList(writes, func(b []byte, w *write) []byte { return p.appendFrom(b, w, w.last) })
	} else {
		r.appendList(writes, func(b []byte, w *write) []byte { return append(b, p.values[w.last:p.afterReplaced(w)]...) })
		r.appendList(writes, func(b []byte, w *write) []byte { return p.appendFrom(b, w, p.afterReplaced(w)) })
	}
	r.bind(s, r.values)
}

// appendList adds one value, which is a list with an element from each write.
func (r *request) appendList(writes []write, appendElement func([]byte, *write) []byte) {
	list := len(r.values)
	r.values = binary.BigEndian.AppendUint32(append(r.values, make([]byte, lengthBytes)...), uint32(len(writes)))
	for i := range writes {
		r.values = appendElement(r.values, &writes[i])
	}
	binary.BigEndian.PutUint32(r.values[list:], uint32(len(r.values)-list-lengthBytes))
}

// bind takes a partition key and the values that follow it.
func (r *request) bind(s *statement, values []byte) {
	first := len(r.raws)
	r.partition, values = cutValue(values)
	for len(values) > 0 {
		var value []byte
		value, values = cutValue(values)
		r.raws = append(r.raws, value)
		if s.order == nil {
			r.args = append(r.args, &r.raws[len(r.raws)-1])
		}
	}
	for _, i := range s.order {
		r.args = append(r.args, &r.raws[first+i])
	}
}

func (r *request) execute(ctx context.Context, s *session, consistency gocql.Consistency, stamp int64) error {
	if r.whole != "" {
		return s.query(ctx, r.partition, r.whole, r.args...).Consistency(consistency).WithTimestamp(stamp).Exec()
	}
	batch := s.NewBatch(gocql.UnloggedBatch).WithContext(ctx).WithTimestamp(stamp)
	batch.Entries, batch.Cons = r.entries, consistency
	return s.ExecuteBatch(batch)
}
