package erasure

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"

	"github.com/crossfade/crossfade/repository/driver"
)

// maxCellsPerChunk bounds the cells that are read on behalf of one chunk of users. The sweep reads all of them.
const maxCellsPerChunk = 10_000

var errReadEnough = errors.New("the rest is left to the sweep")

// Cells is a Holder for wide rows that cannot be searched by user.
type Cells struct {
	Noun  string
	Table driver.Table
	Rows  func(context.Context) ([]driver.Address, error)
	// Contents returns what a cell holds about any user.
	Contents func(driver.Address, driver.Cell) ([]Held, error)
	// Strip removes from a cell what the list covers, and counts it.
	Strip func(context.Context, *List, driver.Address, driver.Cell) (int64, error)
}

// FixedRows returns a Cells.Rows for rows that are always the same.
func FixedRows(rows ...driver.Address) func(context.Context) ([]driver.Address, error) {
	return func(context.Context) ([]driver.Address, error) { return rows, nil }
}

// NewHeld returns a Held whose content is a value as JSON. The value must be of a type that always encodes.
func NewHeld(userID string, value any) Held {
	content, _ := json.Marshal(value)
	return Held{UserID: userID, Content: content}
}

// Name implements Holder.
func (c Cells) Name() string { return c.Noun }

// Find implements Holder. It reads every cell for a single user, as an access request needs.
func (c Cells) Find(ctx context.Context, userIDs []string, visit func(Held) error) error {
	wanted := SetOf(userIDs)
	return c.each(ctx, len(userIDs) > 1, func(at driver.Address, cell driver.Cell) error {
		all, err := c.Contents(at, cell)
		for _, held := range all {
			if err == nil && wanted[held.UserID] {
				err = visit(held)
			}
		}
		return err
	})
}

// Erase implements Holder.
func (c Cells) Erase(ctx context.Context, list *List, userIDs []string) (removed int64, err error) {
	err = c.each(ctx, len(userIDs) > 0, func(at driver.Address, cell driver.Cell) error {
		count, err := c.Strip(ctx, list, at, cell)
		removed += count
		return err
	})
	return removed, err
}

func (c Cells) each(ctx context.Context, bounded bool, visit func(driver.Address, driver.Cell) error) error {
	const pageCells, maxBytes = 100, 16 << 20
	rows, err := c.Rows(ctx)
	if err != nil {
		return err
	}
	count, size := 0, 0
	for _, at := range rows {
		err := driver.EachCellPage(ctx, c.Table, at, "", pageCells, func(cells []driver.Cell) error {
			for _, cell := range cells {
				if err := visit(at, cell); err != nil {
					return err
				}
				Advanced(ctx)
				size += len(cell.Value)
			}
			if count += len(cells); bounded && (count >= maxCellsPerChunk || size >= maxBytes) {
				return errReadEnough
			}
			return nil
		})
		if errors.Is(err, errReadEnough) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return nil
}

// SetOf returns users as a set.
func SetOf(userIDs []string) map[string]bool {
	set := make(map[string]bool, len(userIDs))
	for _, userID := range userIDs {
		set[userID] = true
	}
	return set
}

// Unsearchable is a Holder of what is not worth showing to a user, such as the positions of a scan.
type Unsearchable struct {
	Noun   string
	Remove func(ctx context.Context, list *List, userIDs []string) (int64, error)
}

// Name implements Holder.
func (u Unsearchable) Name() string { return u.Noun }

// Find implements Holder.
func (Unsearchable) Find(context.Context, []string, func(Held) error) error { return nil }

// Erase implements Holder.
func (u Unsearchable) Erase(ctx context.Context, list *List, userIDs []string) (int64, error) {
	return u.Remove(ctx, list, userIDs)
}

// Copies is one Holder in several tables. A table that fails holds up no other, and one that was never created is empty.
type Copies []Holder

// Name implements Holder.
func (c Copies) Name() string { return c[0].Name() }

// Find implements Holder. It visits once what several tables hold.
func (c Copies) Find(ctx context.Context, userIDs []string, visit func(Held) error) error {
	if len(c) == 1 {
		return c.each(func(h Holder) error { return h.Find(ctx, userIDs, visit) })
	}
	seen := map[[sha256.Size]byte]bool{}
	return c.each(func(h Holder) error {
		return h.Find(ctx, userIDs, func(held Held) error {
			identity := sha256.Sum256(append([]byte(held.UserID+"\xff"), held.Content...))
			if seen[identity] {
				return nil
			}
			seen[identity] = true
			return visit(held)
		})
	})
}

// Erase implements Holder.
func (c Copies) Erase(ctx context.Context, list *List, userIDs []string) (removed int64, err error) {
	err = c.each(func(h Holder) error {
		count, err := h.Erase(ctx, list, userIDs)
		removed += count
		return err
	})
	return removed, err
}

func (c Copies) each(do func(Holder) error) (failures error) {
	for _, h := range c {
		if err := do(h); !errors.Is(err, driver.ErrNotInitialised) {
			failures = errors.Join(failures, err)
		}
	}
	return failures
}
