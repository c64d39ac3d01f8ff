package cassandra

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"

	"github.com/gocql/gocql"

	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// scanPageRows bounds a page at 64 MiB, since no body in it is over maxPagedBytes. The next one is then made smaller.
	scanPageRows = 4096
	// maxSpanRows is where the server's paging stops, as if the rows had run out.
	maxSpanRows = math.MaxInt32

	scanCursorFormat = 2
)

// scanCursor is what is left of a span, with what the scan has learnt so far.
type scanCursor struct {
	Format   int    `json:"format"`
	PageRows uint32 `json:"page_rows"`
	Seen     uint32 `json:"seen"`
	// Regions are in the order in which they are read. There is just one unless a query met too many tombstones.
	Regions []region `json:"regions"`
}

// encode returns nil at the end of the span.
func (c scanCursor) encode() []byte {
	if len(c.Regions) == 0 {
		return nil
	}
	encoded, _ := json.Marshal(c) // of types that cannot fail
	return encoded
}

var errForeignCursor = fmt.Errorf("%w: the span or its cursor does not come from Cassandra", driver.ErrInvalid)

func parseCursor(span driver.Span, encoded []byte) (scanCursor, error) {
	if len(span.Bounds) != 16 {
		return scanCursor{}, errForeignCursor
	}
	whole := region{After: int64(binary.BigEndian.Uint64(span.Bounds)), Through: int64(binary.BigEndian.Uint64(span.Bounds[8:])), Keys: allKeys}
	c := scanCursor{Format: scanCursorFormat}
	switch {
	case encoded == nil:
		c.PageRows, c.Regions = scanPageRows/4, []region{whole}
	case len(encoded) > 8 && encoded[0] == 0: // format 1 is two numbers and the paging state
		whole.State, whole.Unplaced = encoded[8:], true
		c.PageRows, c.Seen, c.Regions = binary.BigEndian.Uint32(encoded), binary.BigEndian.Uint32(encoded[4:]), []region{whole}
	case json.Unmarshal(encoded, &c) != nil:
		return c, errForeignCursor
	}
	if c.Format > scanCursorFormat {
		return c, fmt.Errorf("%w: a scan's cursor has format %d, so upgrade Crossfade", driver.ErrNewerFormat, c.Format)
	}
	if c.PageRows < 1 || c.PageRows > scanPageRows || len(c.Regions) == 0 {
		return c, errForeignCursor
	}
	return c, nil
}

// rowsWithin returns how many rows to ask for in a page of that size, since PageRows is for the usual size.
func (c scanCursor) rowsWithin(pageBytes int) uint32 {
	const smallRowBytes = 512
	if c.PageRows == scanPageRows {
		return uint32(min(max(pageBytes/smallRowBytes, 1), scanPageRows))
	}
	return uint32(max(int64(c.PageRows)*int64(pageBytes)/driver.PageBytes, 1))
}

// advance moves past a whole page of the first region. An empty paging state ends that region.
func (c *scanCursor) advance(page *scanning, state []byte) error {
	c.Seen += uint32(page.taken)
	if c.Seen >= maxSpanRows {
		return errors.New("a span has more rows than Cassandra can page through: split the job into more parts")
	}
	if len(state) == 0 {
		c.Regions = c.Regions[1:]
		return nil
	}
	first := &c.Regions[0]
	first.State = state
	first.Unplaced = page.taken == 0
	if page.taken > 0 {
		first.After = token(page.runs[len(page.runs)-1].key) - 1
		// The next page aims below the limit, so that it is seldom read twice.
		fitting := page.taken * (driver.PageBytes * 3 / 4) / max(page.bytes, 1)
		c.PageRows = uint32(min(max(fitting, 1), scanPageRows))
	}
	return nil
}

// An expired or removed row is a tombstone until gc_grace_seconds after its write, and the server fails a query that
// meets too many. Queries leave out what the caller says has expired. One that fails even so is split, and each part
// is asked on its own. Nothing is skipped, so no live row can be missed.

// splitParts is large because a part that fails costs the server far more than one that does not.
const splitParts = 16

func isTombstoneFailure(err error) bool { return isCode(err, gocql.ErrCodeReadFailure, "TOMBSTONES") }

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
	parts := make([]keyRange, 0, splitParts)
	cut, before := number(r.Before), r.Before
	for range splitParts - 1 {
		from := cut.Sub(cut, step).FillBytes(make([]byte, length))
		parts = append(parts, keyRange{from, before})
		before = from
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

func (r region) tokens() uint64 { return uint64(r.Through) - uint64(r.After) }

// splitRegion divides a region that has too many tombstones. It can go by the samples once just one token is left.
func (s *session) splitRegion(ctx context.Context, table *entryTable, r region) ([]region, error) {
	if r.tokens() > 1 {
		return r.split(), nil
	}
	keys, err := s.splitKeys(ctx, table, r.Through, r.Keys)
	return r.withKeys(keys), err
}

func (r region) withKeys(ranges []keyRange) (parts []region) {
	for _, keys := range ranges {
		r.Keys = keys
		parts = append(parts, r)
	}
	return parts
}

// split divides the tokens while there are several, as each range of keys takes its own pass over them.
func (r region) split() (parts []region) {
	tokens := r.tokens()
	if tokens <= 1 || r.Unplaced {
		return r.withKeys(r.Keys.split())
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
