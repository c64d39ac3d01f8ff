// Package erasure knows which users have been erased, and keeps their rows from being read or written.
// Package eraser removes what is already stored.
package erasure

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"math"
	"slices"
	"sync"

	"github.com/crossfade/crossfade/events"
)

// Hash stands for a user, or for one event of a user. It is long enough that no two will ever share one.
type Hash [12]byte

func (h Hash) compare(other Hash) int { return bytes.Compare(h[:], other[:]) }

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
	macs *sync.Pool
	// segments lack their hashes, which lie in runs.
	segments []Segment
	// runs are sorted, and each is over twice as long as the next. An addition thus seldom copies the long ones.
	runs [][]entry
}

// entry takes 16 bytes.
type entry struct {
	hash    Hash
	segment uint32
}

// NewList returns an empty list whose hashes depend on a site's secret key.
func NewList(key []byte) *List {
	return &List{macs: &sync.Pool{New: func() any { return &mac{Hash: hmac.New(sha256.New, key)} }}}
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
	return len(l.segments)
}

// With returns the list that has more segments.
func (l *List) With(segments ...Segment) *List {
	next := &List{macs: l.macs, segments: slices.Clip(l.segments), runs: slices.Clone(l.runs)}
	count := 0
	for _, s := range segments {
		count += len(s.Hashes)
	}
	merged := len(next.runs)
	for ; merged > 0 && len(next.runs[merged-1]) <= 2*count; merged-- {
		count += len(next.runs[merged-1])
	}
	run := make([]entry, 0, count)
	for _, older := range next.runs[merged:] {
		run = append(run, older...)
	}
	for _, s := range segments {
		for _, h := range s.Hashes {
			run = append(run, entry{h, uint32(len(next.segments))})
		}
		s.Hashes = nil
		next.segments = append(next.segments, s)
	}
	slices.SortFunc(run, func(a, b entry) int {
		if order := a.hash.compare(b.hash); order != 0 {
			return order
		}
		return int(a.segment) - int(b.segment)
	})
	clear(next.runs[merged:])
	next.runs = append(next.runs[:merged], run)
	return next
}

// through returns the last time at which a hash is erased. It heeds every segment, since their clocks may differ.
func (l *List) through(h Hash) (through int64, found bool) {
	through, suppressed := int64(math.MinInt64), false
	for _, run := range l.runs {
		i, _ := slices.BinarySearchFunc(run, h, func(e entry, h Hash) int { return e.hash.compare(h) })
		for ; i < len(run) && run[i].hash == h; i++ {
			s := l.segments[run[i].segment]
			through, found = max(through, s.Through), true
			suppressed = s.Suppress || (suppressed && !s.Unsuppress)
		}
	}
	if suppressed {
		return math.MaxInt64, true
	}
	return through, found
}

// Through returns the last Unix microsecond at which all of a user's events are erased, and whether the user was ever erased.
// For a suppressed user that is math.MaxInt64.
func (l *List) Through(userID string) (through int64, erased bool) {
	if l.Len() == 0 {
		return math.MinInt64, false
	}
	return l.through(l.HashUser(userID))
}

// Covers reports whether the rows with a key are erased.
func (l *List) Covers(key events.Key) bool {
	through, erased := l.Through(key.UserID)
	if !erased || key.Time <= through {
		return erased
	}
	_, erased = l.through(l.HashEvent(key))
	return erased
}
