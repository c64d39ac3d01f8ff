// Package erasure knows which users have been erased, and keeps their rows from being read or written.
// Package eraser removes what is already stored.
package erasure

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"math"
	"slices"
	"sync"

	"github.com/crossfade/crossfade/events"
)

// Hash stands for a user, or for one event of a user. With a million on the list, the chance that any of a billion
// other users has the same is one in a billion.
type Hash [10]byte

// slot spreads hashes evenly over the numbers below count.
func (h Hash) slot(count int) int {
	return int(uint64(binary.BigEndian.Uint32(h[:])) * uint64(count) >> 32)
}

// Segment is one addition to a List. It never changes.
type Segment struct {
	// Through is the last Unix microsecond at which the users' events are erased.
	Through int64
	// Suppress erases their later events too, until a segment with Unsuppress names the user.
	Suppress, Unsuppress bool
	// Hashes holds those of the users, and of their events that were stored with a later time than Through.
	Hashes []Hash
}

// List is the erasures of a site at one moment. It never changes, and a nil List erases nothing.
type List struct {
	macs   *sync.Pool
	length int
	// runs hold the segments in their order.
	runs []run
	// bloom has every hash of the runs.
	bloom bloom
}

// NewList returns an empty list whose hashes depend on a site's secret key.
func NewList(key []byte) *List {
	return &List{macs: &sync.Pool{New: func() any { return &mac{Hash: hmac.New(sha256.New, key)} }}, bloom: newBloom(0)}
}

type mac struct {
	hash.Hash
	buffer []byte
}

func (l *List) hash(appendInput func([]byte) []byte) Hash {
	m := l.macs.Get().(*mac)
	defer l.macs.Put(m)
	m.Reset()
	m.buffer = appendInput(m.buffer[:0])
	m.Write(m.buffer)
	m.buffer = m.Sum(m.buffer[:0])
	return Hash(m.buffer)
}

// HashUser returns what a Segment holds for a user.
func (l *List) HashUser(userID string) Hash {
	return l.hash(func(b []byte) []byte { return append(append(b, 'u'), userID...) })
}

// HashEvent returns what a Segment holds for all rows with the key's user, time and id.
func (l *List) HashEvent(key events.Key) Hash {
	return l.hash(func(b []byte) []byte {
		b = binary.BigEndian.AppendUint64(append(b, 'e'), uint64(key.Time))
		b = binary.AppendUvarint(b, uint64(len(key.UserID)))
		return append(append(b, key.UserID...), key.ID...)
	})
}

// Len counts the segments.
func (l *List) Len() int {
	if l == nil {
		return 0
	}
	return l.length
}

// Hashes counts the users and events on the list, each as often as it was added.
func (l *List) Hashes() (count int) {
	if l == nil {
		return 0
	}
	for i := range l.runs {
		count += l.runs[i].entries.len()
	}
	return count
}

// IsEmpty reports whether the list erases nothing.
func (l *List) IsEmpty() bool { return l == nil || len(l.runs) == 0 }

// With returns the list that has more segments.
func (l *List) With(segments ...Segment) *List {
	next := &List{macs: l.macs, length: l.length + len(segments), runs: slices.Clone(l.runs), bloom: l.bloom}
	for some := range slices.Chunk(segments, maxRunSegments) {
		next.runs = appendRun(next.runs, some)
	}
	if count := next.Hashes(); count > next.bloom.capacity() {
		next.rebuildBloom(2 * count)
		return next
	}
	for _, s := range segments {
		for _, h := range s.Hashes {
			next.bloom.add(h)
		}
	}
	return next
}

func (l *List) rebuildBloom(capacity int) {
	l.bloom = newBloom(capacity)
	for _, r := range l.runs {
		for i := range r.entries.len() {
			l.bloom.add(r.entries.at(i).hash)
		}
	}
}

// find returns the greatest Through of a hash's segments, since their clocks may differ.
func (l *List) find(h Hash) (through int64, suppressed, found bool) {
	through = math.MinInt64
	if !l.bloom.mayHave(h) {
		return through, false, false
	}
	for i := range l.runs {
		r := &l.runs[i]
		for at, end := r.bucket(h); at < end; at++ {
			if e := r.entries.at(at); e.hash == h {
				s := r.segments[e.segment]
				through, found = max(through, s.through), true
				suppressed = s.suppress || (suppressed && !s.unsuppress)
			}
		}
	}
	return through, suppressed, found
}

// Through returns the last Unix microsecond at which all of a user's events are erased, and whether the user was ever erased.
// For a suppressed user that is math.MaxInt64.
func (l *List) Through(userID string) (through int64, erased bool) {
	if l.IsEmpty() {
		return math.MinInt64, false
	}
	through, suppressed, erased := l.find(l.HashUser(userID))
	if suppressed {
		return math.MaxInt64, true
	}
	return through, erased
}

// Covers reports whether the rows with a key are erased.
func (l *List) Covers(key events.Key) bool {
	through, erased := l.Through(key.UserID)
	if !erased || key.Time <= through {
		return erased
	}
	_, _, erased = l.find(l.HashEvent(key))
	return erased
}
