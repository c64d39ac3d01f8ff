package repository

import (
	"errors"

	"github.com/crossfade/crossfade/repository/driver"
)

// Errors that callers can test for. Any other error means that the store failed for now: a write may or may not
// have happened, and repeating it is safe.
var (
	// ErrInvalid marks a request that can never succeed: a bad event, cursor or range.
	ErrInvalid = driver.ErrInvalid
	// ErrUnknownIndex marks a lookup in an index that is not configured.
	ErrUnknownIndex = errors.New("unknown index")
	// ErrIndexNotBuilt marks a lookup in an index that does not cover older events yet.
	ErrIndexNotBuilt = errors.New("index is not built yet")
	// ErrNotInitialised marks a store whose tables do not exist.
	ErrNotInitialised = driver.ErrNotInitialised
	// ErrNewerFormat marks data that a later release wrote.
	ErrNewerFormat = driver.ErrNewerFormat
)
