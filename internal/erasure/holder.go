package erasure

import (
	"context"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/crossfade/crossfade/repository/driver"
)

// Holder is a place other than the stores' entries that may hold users' data. Its methods may be repeated.
type Holder interface {
	// Name is a plural noun for receipts, such as "dead letters".
	Name() string
	// Find visits all that is held about some users, erased or not.
	Find(ctx context.Context, userIDs []string, visit func(Held) error) error
	// Erase removes what the list covers, and counts it. The named users are on the list.
	// With no users it looks through everything. That finds late writes, and what only a long search could tie to a user.
	// Long work calls Advanced as it goes, or it is taken to hang.
	Erase(ctx context.Context, list *List, userIDs []string) (removed int64, err error)
}

// Held is one thing that a Holder has about a user.
type Held struct {
	UserID  string
	Content jsontext.Value
	// Row is set if the thing is a copy of an event. An erasure then covers it, whatever its date.
	Row *driver.Row
}
