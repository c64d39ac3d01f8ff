package eraser

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// A request is a document in openRow until it is removed everywhere. Then it is a cell in receiptsRow, and until its
// sweep is over also one in unsweptRow. Each has the request's id as its field.
var (
	openRow     = family.OpenErasures.Row("")
	receiptsRow = family.ErasureReceipts.Row("")
	unsweptRow  = family.UnsweptErasures.Row("")
)

// open is a request that still needs its users' ids.
type open struct {
	Receipt Receipt `json:"receipt"`
	// Chunks is zero while they are being stored. Until then the request does not count.
	Chunks int `json:"chunks"`
	// Listed counts the chunks that are on the list, and Removed those that each place has removed.
	Listed  int            `json:"listed"`
	Removed map[string]int `json:"removed,omitempty"`
}

type openDocument = document.Document[open]

var idForm = regexp.MustCompile(`^[0-9a-f]{20}$`)

// newID counts the milliseconds down, so that a row lists the newest request first.
func newID(now time.Time) string {
	var random [4]byte
	_, _ = rand.Read(random[:]) // it never fails
	return fmt.Sprintf("%012x%x", 1<<48-1-now.UnixMilli(), random)
}

var errChanged = errors.New("another process has taken over the erasure")

// save stores what the caller has changed in the document's value.
func save[T any](ctx context.Context, d *document.Document[T]) error {
	swapped, err := d.Swap(ctx, d.Value)
	if err == nil && !swapped {
		return errChanged
	}
	return err
}

func setCell[T any](ctx context.Context, table driver.Table, at driver.Address, field string, value T) error {
	encoded, err := document.Encode(value)
	if err != nil {
		return err
	}
	return table.Set(ctx, at, []driver.Cell{{Field: field, Value: encoded}}, 0)
}

func chunkField(index int) string { return fmt.Sprintf("%08d", index) }

// loadChunk returns no users for a chunk that every place has removed.
func loadChunk(ctx context.Context, table driver.Table, id string, index int) ([]string, error) {
	d, err := document.Load[[]string](ctx, table, family.ErasureUsers.Row(id), chunkField(index))
	return d.Value, err
}

// eachChunk visits the stored chunks of a request. They are large, so it reads few at a time.
func eachChunk(ctx context.Context, table driver.Table, id string, visit func(driver.Cell) error) error {
	return driver.EachCellPage(ctx, table, family.ErasureUsers.Row(id), "", 1, func(cells []driver.Cell) error { return visit(cells[0]) })
}

// discard deletes a request's users, and then the request.
func discard(ctx context.Context, d *openDocument) error {
	err := eachChunk(ctx, d.Table, d.Field, func(cell driver.Cell) error {
		return d.Table.Remove(ctx, family.ErasureUsers.Row(d.Field), cell.Field)
	})
	if err != nil {
		return err
	}
	return document.UpdateCell(ctx, d.Table, openRow, d.Field, 0, func([]byte) ([]byte, error) { return nil, nil })
}

// Get returns a receipt, or ErrUnknown.
func (e *Eraser) Get(ctx context.Context, id string) (Receipt, error) {
	receipt, err := e.load(ctx, id)
	return e.brief(receipt), err
}

func (e *Eraser) load(ctx context.Context, id string) (Receipt, error) {
	if !idForm.MatchString(id) {
		return Receipt{}, ErrUnknown
	}
	// A request gets its receipt before it leaves openRow, so in this order one of the reads finds it.
	opened, err := document.Load[open](ctx, e.Control.Table(), openRow, id)
	if err != nil {
		return Receipt{}, err
	}
	receipt := opened.Value.Receipt
	if opened.Value.Chunks == 0 {
		closed, err := document.Load[Receipt](ctx, e.Control.Table(), receiptsRow, id)
		if err != nil || !closed.Exists() {
			return Receipt{}, cmp.Or(err, ErrUnknown)
		}
		receipt = closed.Value
	}
	if receipt.Stage != Done && receipt.Problem == "" {
		receipt.Problem, err = e.sharedProblem(ctx, receipt.Stage == Removed)
	}
	return receipt, err
}

// sharedProblem returns what holds up every request, or every one that waits for the sweep.
func (e *Eraser) sharedProblem(ctx context.Context, unswept bool) (string, error) {
	throttle, err := job.LoadThrottle(ctx, e.Control.Table())
	switch {
	case throttle.Paused:
		return throttle.String(), nil
	case err != nil || !unswept:
		return "", err
	}
	d, err := e.loadSweep(ctx)
	return d.Value.Problem, err
}

// List returns up to limit receipts, the newest first. After is empty, or the next of the page before, which is empty at the end.
func (e *Eraser) List(ctx context.Context, after string, limit int) (receipts []Receipt, next string, err error) {
	if limit < 1 || (after != "" && !idForm.MatchString(after)) {
		return nil, "", fmt.Errorf("%w: a page of erasures needs a limit of 1 or more, and begins after an erasure's id", driver.ErrInvalid)
	}
	byID := map[string]*Receipt{} // nil for a request that does not count yet
	opened, err := e.Control.Table().Slice(ctx, openRow, after, limit+1)
	if err != nil {
		return nil, "", err
	}
	closed, err := e.Control.Table().Slice(ctx, receiptsRow, after, limit+1)
	if err != nil {
		return nil, "", err
	}
	for _, cell := range opened {
		request, err := document.Decode[open](cell.Value)
		if err != nil {
			return nil, "", err
		}
		if byID[cell.Field] = nil; request.Chunks > 0 {
			byID[cell.Field] = &request.Receipt
		}
	}
	for _, cell := range closed {
		receipt, err := document.Decode[Receipt](cell.Value)
		if err != nil {
			return nil, "", err
		}
		byID[cell.Field] = &receipt
	}
	ids := slices.Sorted(maps.Keys(byID))
	if len(ids) > limit {
		ids, next = ids[:limit], ids[limit-1]
	}
	for _, id := range ids {
		if byID[id] != nil {
			receipts = append(receipts, e.brief(*byID[id]))
		}
	}
	return receipts, next, nil
}

// Summary reads only the erasures that are not done. If there are none, that takes two reads.
func (e *Eraser) Summary(ctx context.Context) (s Summary, err error) {
	opened, err := document.LoadAll[open](ctx, e.Control.Table(), openRow)
	if err != nil {
		return s, err
	}
	for _, d := range opened { // the oldest comes last
		if d.Value.Chunks == 0 {
			continue
		}
		receipt := e.brief(d.Value.Receipt)
		s.Owed, s.OwedSince, s.Problem = s.Owed+1, receipt.Requested, cmp.Or(receipt.Problem, s.Problem)
		for _, owed := range receipt.Owed() {
			if !slices.Contains(s.Places, owed.Place) {
				s.Places = append(s.Places, owed.Place)
			}
			if owed.Problem != "" {
				s.Problem = owed.Place + ": " + owed.Problem
			}
		}
	}
	unswept, err := document.LoadAll[time.Time](ctx, e.Control.Table(), unsweptRow)
	if s.Unswept = len(unswept); s.Unswept > 0 {
		s.UnsweptSince = unswept[len(unswept)-1].Value
	}
	if err == nil && s.Problem == "" && s.Owed+s.Unswept > 0 {
		s.Problem, err = e.sharedProblem(ctx, s.Unswept > 0)
	}
	return s, err
}
