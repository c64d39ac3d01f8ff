package erasure

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"
)

// Holder is a place other than the stores' entries that may hold users' data. Its methods may be repeated.
type Holder interface {
	// Name is a plural noun for receipts, such as "dead letters".
	Name() string
	// Find visits all that is held about some users, erased or not.
	Find(ctx context.Context, userIDs []string, visit func(Held) error) error
	// Erase removes what the list covers, and counts it. The named users are on the list.
	// With no users it looks through everything. That finds late writes, and what only a long search could tie to a user.
	Erase(ctx context.Context, list *List, userIDs []string) (removed int64, err error)
}

// Held is one thing that a Holder has about a user.
type Held struct {
	UserID  string
	Content jsontext.Value
}
