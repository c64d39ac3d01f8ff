package repository

import (
	"time"

	"github.com/crossfade/crossfade/events"
)

// Page sizes.
const (
	DefaultLimit = 100
	MaxLimit     = 10_000
)

// Query narrows and pages a history or a lookup. The zero value asks for the newest DefaultLimit events.
type Query struct {
	From, To    time.Time // From is inclusive and To exclusive; zero means unbounded
	Type        string
	Limit       int
	Cursor      string // Next of the page before
	AllVersions bool   // also show replaced and retracted versions
}

// Page holds events, newest first. It may be short, or even empty, and still have a Next.
type Page struct {
	Events []events.Event
	Next   string // empty on the last page; valid on every store
	Store  string // the store that answered
}
