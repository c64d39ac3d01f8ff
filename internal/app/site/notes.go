package site

import (
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// notesSide returns the store that holds the notes of corrections: one that writes need anyway.
func (s *Site) notesSide(state phase.State) composite.Side {
	if s.tables[composite.Old] == nil || (s.witnesses != nil && state.Rung == phase.Cassandra) {
		return composite.New
	}
	return composite.Old
}

// notesIn returns nil for a store that the site lacks. Cassandra's table is the one that needs only one pod.
func (s *Site) notesIn(side composite.Side) *repository.Notes {
	table := [...]driver.Table{s.tables[composite.Old], s.witnesses}[side]
	if table == nil {
		return nil
	}
	return repository.NewNotes(table)
}

// movingNotes returns a function for repository.NewWithNotes that follows the phase.
func (s *Session) movingNotes() func() (current, former *repository.Notes) {
	notes := [...]*repository.Notes{s.notesIn(composite.Old), s.notesIn(composite.New)}
	var mu sync.Mutex
	var opened time.Time // the lastAdmission when Cassandra's were opened
	return func() (current, former *repository.Notes) {
		state := s.Member.State()
		mu.Lock()
		defer mu.Unlock()
		if admitted := lastAdmission(state); admitted.After(opened) { // its catch-up has added notes from the past
			notes[composite.New], opened = s.notesIn(composite.New), admitted
		}
		side := s.notesSide(state)
		if state.Rung >= phase.AllReads && !state.Retired && s.Member.ControlProblem() == nil {
			former = notes[1-side]
		}
		current = notes[side]
		// The rungs above and below use one table each, and a tracker may be on either.
		if state.Rung == phase.AllReads && notes[1-side] != nil {
			current = current.SharedWith(notes[1-side])
		}
		return current, former
	}
}

// lastAdmission returns when a pod last began to serve.
func lastAdmission(state phase.State) (last time.Time) {
	for _, pod := range state.Pods {
		if pod.Stage == phase.Serving && pod.Since.After(last) {
			last = pod.Since
		}
	}
	return last
}
