package reconcile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"

	"github.com/cespare/xxhash/v2"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// sketch sums the hashes of entries, in any order: those that a store holds count up and those that it should hold
// count down. Each entry goes to one cell in each of three banks. If the stores agree every cell ends at zero, and
// otherwise only an entry whose three cells are all left over can be one that differs.
type sketch []uint32

const (
	sketchFormat = 1
	banks        = 3
	minBankBits  = 14
	maxBankBits  = 18 // 3 MiB: with 100,000 differences, one entry in 30 needs a second look
)

// newSketch returns a sketch whose size suits the rows that a job expects.
func newSketch(ranges []job.Range) sketch {
	var entries int64
	for _, r := range ranges {
		entries += r.Rows
	}
	return make(sketch, banks<<min(max(bits.Len64(uint64(entries/16)), minBankBits), maxBankBits))
}

// hasher hashes an entry's place in one store. The key's digest stands for the content.
type hasher struct{ buffer []byte }

func (h *hasher) hash(side composite.Side, entry driver.Entry) uint64 {
	b := append(h.buffer[:0], byte(side), byte(len(entry.Partition.Index)), byte(len(entry.Partition.Value)))
	h.buffer = entry.Key.Append(append(append(b, entry.Partition.Index...), entry.Partition.Value...))
	return xxhash.Sum64(h.buffer)
}

func (h *hasher) hashKey(key events.Key) uint64 {
	h.buffer = key.Append(h.buffer[:0])
	return xxhash.Sum64(h.buffer)
}

func (s sketch) cell(hash uint64, bank int) *uint32 {
	size := uint64(len(s) / banks)
	return &s[uint64(bank)*size+hash>>(bank*maxBankBits)&(size-1)]
}

func (s sketch) add(hash uint64, held bool) {
	weight := uint32(hash*0x9e3779b97f4a7c15>>32) | 1 // odd, so that copies of one entry do not sum to zero
	if !held {
		weight = -weight
	}
	for bank := range banks {
		*s.cell(hash, bank) += weight
	}
}

func (s sketch) suspects(hash uint64) bool {
	for bank := range banks {
		if *s.cell(hash, bank) == 0 {
			return false
		}
	}
	return true
}

// leftOver returns the share of cells that did not cancel out.
func (s sketch) leftOver() float64 {
	count := 0
	for _, cell := range s {
		if cell != 0 {
			count++
		}
	}
	return float64(count) / float64(len(s))
}

func (s sketch) encode() []byte {
	b := append(make([]byte, 0, 1+4*len(s)), sketchFormat)
	for _, cell := range s {
		b = binary.LittleEndian.AppendUint32(b, cell)
	}
	return b
}

// merge adds a stored sketch to s.
func (s sketch) merge(stored []byte) error {
	if len(stored) > 0 && stored[0] > sketchFormat {
		return fmt.Errorf("%w: the saved fingerprints of a range, so upgrade Crossfade", driver.ErrNewerFormat)
	}
	if len(stored) != 1+4*len(s) {
		return errors.New("the saved fingerprints of a range are missing or damaged")
	}
	for i := range s {
		s[i] += binary.LittleEndian.Uint32(stored[1+4*i:])
	}
	return nil
}
