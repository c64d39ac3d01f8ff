package cassandra

import (
	"bytes"
	"errors"
	"math/big"
	"strings"

	"github.com/gocql/gocql"
)

// An expired or removed row is a tombstone until gc_grace_seconds after its write, and the server fails a query that
// meets too many. Queries leave out what the caller says has expired. One that fails even so is split, and each part
// is asked on its own. Nothing is skipped, so no live row can be missed.

// splitParts is large because a part that fails costs the server far more than one that does not.
const splitParts = 16

// isTombstoneFailure goes by the message, since protocol v4 has no code for the reason.
func isTombstoneFailure(err error) bool {
	refusal, ok := errors.AsType[gocql.RequestError](err)
	return ok && refusal.Code() == gocql.ErrCodeReadFailure && strings.Contains(refusal.Message(), "TOMBSTONES")
}

// keyRange is the clustering keys with From <= key < Before.
type keyRange struct {
	From   []byte `json:"from"`
	Before []byte `json:"before"`
}

// allKeys holds the keys of every time.
var allKeys = keyRange{From: []byte{0}, Before: bytes.Repeat([]byte{0xff}, 9)}

func (r keyRange) isEmpty() bool { return bytes.Compare(r.From, r.Before) >= 0 }

func (r keyRange) isAll() bool {
	return bytes.Equal(r.From, allKeys.From) && bytes.Equal(r.Before, allKeys.Before)
}

// split returns parts of equal width, the greatest first, or none if the range is too narrow to hold two keys.
func (r keyRange) split() []keyRange {
	const longestKey = 2048
	length := max(len(r.From), len(r.Before))
	if length > longestKey {
		return nil
	}
	number := func(key []byte) *big.Int {
		n := new(big.Int).SetBytes(key)
		return n.Lsh(n, uint(8*(length-len(key))))
	}
	width := new(big.Int).Sub(number(r.Before), number(r.From))
	if width.Cmp(big.NewInt(splitParts)) < 0 {
		length++
		width.Lsh(width, 8)
	}
	if width.Sign() <= 0 {
		return nil
	}
	step := width.Div(width, big.NewInt(splitParts))
	parts, cut, before := make([]keyRange, 0, splitParts), number(r.Before), r.Before
	for range splitParts - 1 {
		from := cut.Sub(cut, step).FillBytes(make([]byte, length))
		parts, before = append(parts, keyRange{from, before}), from
	}
	return append(parts, keyRange{r.From, before})
}

// region is a range of keys in each partition with After < token <= Through.
type region struct {
	After   int64    `json:"after,string"`
	Through int64    `json:"through,string"`
	Keys    keyRange `json:"keys"`
	// State, if any, is the server's paging state. It names the last row that was read, so it suits any range of keys,
	// but only those tokens that include the row's.
	State []byte `json:"state,omitempty"`
	// Unplaced is set if that token is not known. Otherwise it is the region's first.
	Unplaced bool `json:"unplaced,omitempty"`
}

// split divides the tokens while there are several, as each range of keys takes its own pass over them.
func (r region) split() (parts []region) {
	tokens := uint64(r.Through) - uint64(r.After)
	if tokens <= 1 || r.Unplaced {
		for _, keys := range r.Keys.split() {
			part := r
			part.Keys = keys
			parts = append(parts, part)
		}
		return parts
	}
	count := min(tokens, splitParts)
	after, step := r.After, int64(tokens/count)
	for range count {
		parts = append(parts, region{After: after, Through: after + step, Keys: r.Keys})
		after += step
	}
	parts[0].State = r.State
	parts[count-1].Through = r.Through
	return parts
}
