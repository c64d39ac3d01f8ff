package site

import (
	"github.com/crossfade/crossfade/internal/rollup"
	"github.com/crossfade/crossfade/repository/composite"
)

// Rollups returns the reader of the site's rollups.
func (s *Site) Rollups() *rollup.Reader {
	return &rollup.Reader{Table: s.Control.CurrentTable, Former: s.tables[composite.Old]}
}
