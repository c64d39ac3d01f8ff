package driver

import "context"

// Clearer is a Table that can find a family's rows without knowing their keys. Cassandra's cannot.
type Clearer interface {
	// Clear removes every cell of a family, and counts them.
	Clear(ctx context.Context, family string) (int64, error)
}
