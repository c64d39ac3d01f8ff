package repository

import (
	"github.com/crossfade/crossfade/internal/corrections"
	"github.com/crossfade/crossfade/internal/state/family"
)

// These names have moved to internal/corrections.
type (
	Notes    = corrections.Notes
	Versions = corrections.Versions
)

// These names have moved to internal/corrections.
var (
	NewNotes         = corrections.NewNotes
	MissingMarkers   = corrections.MissingMarkers
	CheckCorrections = corrections.CheckCorrections
	NotesAddress     = family.FormatOneNotes.Row("")
)
