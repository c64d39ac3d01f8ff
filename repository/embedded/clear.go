package embedded

import (
	"bytes"
	"context"

	bolt "go.etcd.io/bbolt"
)

// Clear implements driver.Clearer.
func (t table) Clear(ctx context.Context, family string) (cleared int64, err error) {
	start := prefix(family, "", 0)[:1+len(family)]
	err = update(ctx, t.db, func(tx *bolt.Tx) error {
		cursor := tx.Bucket(cellsBucket).Cursor()
		for k, _ := cursor.Seek(start); bytes.HasPrefix(k, start); k, _ = cursor.Seek(start) {
			if err := cursor.Delete(); err != nil {
				return err
			}
			cleared++
		}
		return nil
	})
	return cleared, err
}
