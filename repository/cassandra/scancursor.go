package cassandra

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"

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
	first.State, first.Unplaced = state, page.taken == 0
	if page.taken > 0 {
		first.After = token(page.runs[len(page.runs)-1].key) - 1
		// The next page aims below the limit, so that it is seldom read twice.
		fitting := page.taken * (driver.PageBytes * 3 / 4) / max(page.bytes, 1)
		c.PageRows = uint32(min(max(fitting, 1), scanPageRows))
	}
	return nil
}
