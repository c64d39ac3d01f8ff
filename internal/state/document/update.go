package document

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/repository/driver"
)

// ErrUnchanged is returned by the function of an update to store nothing. The update then succeeds.
var ErrUnchanged = errors.New("nothing to change")

// Update changes the value as it was last read and stores it. If somebody else was faster, it reloads and does so again.
// After an error, Value may hold a change that was not stored.
func (d *Document[T]) Update(ctx context.Context, change func(*T) error) error {
	return untilSwapped(ctx, func(again bool) (bool, error) {
		if again {
			if err := d.Reload(ctx); err != nil {
				return false, err
			}
		}
		if err := change(&d.Value); err != nil {
			return false, err
		}
		return d.Swap(ctx, d.Value)
	})
}

// Update loads a document and updates it. One that does not exist starts from the zero value.
func Update[T any](ctx context.Context, table driver.Table, at driver.Address, field string, change func(*T) error) error {
	d, err := Load[T](ctx, table, at, field)
	if err != nil {
		return err
	}
	return d.Update(ctx, change)
}

// UpdateCell is Update for a cell that is not JSON. Nil stands for no cell.
func UpdateCell(ctx context.Context, table driver.Table, at driver.Address, field string, ttl time.Duration, change func(old []byte) ([]byte, error)) error {
	return untilSwapped(ctx, func(bool) (bool, error) {
		old, err := table.Get(ctx, at, field)
		if err != nil {
			return false, err
		}
		next, err := change(old)
		if err != nil {
			return false, err
		}
		return table.Swap(ctx, at, field, old, next, ttl)
	})
}

// untilSwapped is the compare-and-set loop. From the second conflict on it pauses at random, to let rivals finish.
func untilSwapped(ctx context.Context, attempt func(again bool) (bool, error)) error {
	const longestPause = 20 * time.Millisecond
	for conflicts := 0; ; conflicts++ {
		swapped, err := attempt(conflicts > 0)
		if errors.Is(err, ErrUnchanged) {
			return nil
		}
		if swapped || err != nil {
			return err
		}
		if conflicts == 0 {
			continue
		}
		if err := periodic.Sleep(ctx, rand.N(longestPause)); err != nil {
			return err
		}
	}
}
