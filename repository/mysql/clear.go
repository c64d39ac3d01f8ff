package mysql

import "context"

// Clear implements driver.Clearer.
func (t cellTable) Clear(ctx context.Context, family string) (cleared int64, _ error) {
	const step = 1000
	for {
		var removed int64
		err := t.change(ctx, func() (err error) {
			removed, err = t.execute(ctx, newStatement("DELETE FROM crossfade_cells WHERE family=? ORDER BY family, row_key, field LIMIT ?", family, step))
			return err
		})
		if cleared += removed; err != nil || removed < step {
			return cleared, err
		}
	}
}
