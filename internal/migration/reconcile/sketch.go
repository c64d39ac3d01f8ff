package reconcile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// sketch sums the weights of entries, in any order: those that a store holds count up and those that it should hold
// count down. All entries of a row go to the same cell in each of three banks. If the stores agree every cell ends at zero,
// and otherwise only a row whose three cells are all left over can be one that differs.
//
// A half bank follows, which still tells something when so many old rows have changed that the others are full. It sums
// their entries by event time, and without their content. So most updates leave nothing there, and inserts and purges
// leave only the cells of their own times.
type sketch []uint32

const (
	sketchFormat = 2
	banks        = 3
	minBankBits  = 14
	maxBankBits  = 18 // 3.5 MiB in all: with 100,000 rows that differ, one in 30 needs a second look
	cellPeriod   = 10 * time.Minute
)

// newSketch returns a sketch whose size suits the rows that a job expects.
func newSketch(ranges []job.Range) sketch {
	var entries int64
	for _, r := range ranges {
		entries += r.Rows
	}
	bank := 1 << min(max(bits.Len64(uint64(entries/16)), minBankBits), maxBankBits)
	return make(sketch, banks*bank+bank/2)
}

func (s sketch) bankSize() int { return 2 * len(s) / (2*banks + 1) }

// addend is what one term adds to a sketch. Only an old row's has a timeWeight.
type addend struct {
	row                uint64
	time               int64
	weight, timeWeight uint32
}

// hasher hashes entries. The key's digest stands for the content.
type hasher struct {
	buffer []byte
	// What is known of the last row, since its terms come together.
	row     *driver.Row
	hash    uint64
	foreign bool
}

func (h *hasher) hashKey(key events.Key) uint64 {
	h.buffer = key.Append(h.buffer[:0])
	return xxhash.Sum64(h.buffer)
}

func (h *hasher) hashEntry(side composite.Side, partition driver.Partition, key events.Key) uint64 {
	b := append(h.buffer[:0], byte(side), byte(len(partition.Index)), byte(len(partition.Value)))
	h.buffer = key.Append(append(append(b, partition.Index...), partition.Value...))
	return xxhash.Sum64(h.buffer)
}

func (h *hasher) weigh(t term, key events.Key) uint32 {
	weight := uint32(h.hashEntry(t.side, t.Partition, key)) | 1 // odd, so that copies of one entry do not sum to zero
	if !t.held {
		return -weight
	}
	return weight
}

func (h *hasher) addend(t term) addend {
	if t.Row != h.row {
		h.row, h.hash, h.foreign = t.Row, h.hashKey(t.Key), t.Foreign()
	}
	a := addend{row: h.hash, time: t.Key.Time, weight: h.weigh(t, t.Key)}
	switch key := t.Key; {
	case !h.foreign:
	case strings.Count(key.ID, "/") < 2: // an id from a column may repeat, and one row must not stand in for another
		a.timeWeight = a.weight
	default:
		key.Digest = 0
		a.timeWeight = h.weigh(t, key)
	}
	return a
}

func (s sketch) cell(row uint64, bank int) *uint32 {
	size := uint64(s.bankSize())
	return &s[uint64(bank)*size+row>>(bank*maxBankBits)&(size-1)]
}

func (s sketch) timeCell(micros int64) *uint32 {
	byTime := s[banks*s.bankSize():]
	return &byTime[uint64(micros/cellPeriod.Microseconds())%uint64(len(byTime))]
}

func (s sketch) add(a addend) {
	s.addToRow(a.row, a.weight)
	*s.timeCell(a.time) += a.timeWeight
}

func (s sketch) addToRow(row uint64, weight uint32) {
	for bank := range banks {
		*s.cell(row, bank) += weight
	}
}

// suspects reports whether a row, by the hash of its key, may differ.
func (s sketch) suspects(row uint64) bool {
	for bank := range banks {
		if *s.cell(row, bank) == 0 {
			return false
		}
	}
	return true
}

// hasCell reports whether one of a row's cells is exactly sum.
func (s sketch) hasCell(row uint64, sum uint32) bool {
	return slices.Contains([]uint32{*s.cell(row, 0), *s.cell(row, 1), *s.cell(row, 2)}, sum)
}

// leftOver returns the share of the three banks' cells that did not cancel out.
func (s sketch) leftOver() float64 {
	cells := s[:banks*s.bankSize()]
	count := 0
	for _, cell := range cells {
		if cell != 0 {
			count++
		}
	}
	return float64(count) / float64(len(cells))
}

func (s sketch) encode() []byte {
	b := append(make([]byte, 0, 1+4*len(s)), sketchFormat)
	for _, cell := range s {
		b = binary.LittleEndian.AppendUint32(b, cell)
	}
	return b
}

// merge adds a stored sketch to s. None of format 1 gets here: a verification of release 0.1.0 has no journal, and is not resumed.
func (s sketch) merge(stored []byte) error {
	if len(stored) > 0 && stored[0] > sketchFormat {
		return fmt.Errorf("%w: the saved fingerprints of a range, so upgrade Crossfade", driver.ErrNewerFormat)
	}
	if len(stored) != 1+4*len(s) || stored[0] != sketchFormat {
		return errors.New("the saved fingerprints of a range are missing or damaged")
	}
	for i := range s {
		s[i] += binary.LittleEndian.Uint32(stored[1+4*i:])
	}
	return nil
}
