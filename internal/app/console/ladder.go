package console

import (
	"cmp"
	"errors"
	"slices"

	"github.com/crossfade/crossfade/internal/app/status"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
)

// ladder is the positions that the page offers, and the two moves that get a button.
type ladder struct {
	Stops []stop `json:"stops"`
	Next  *offer `json:"next,omitzero"`
	Back  *offer `json:"back,omitzero"`
}

// stop is a position, with the names that the command line has for it.
type stop struct {
	Position phase.Position `json:"position"`
	Phase    string         `json:"phase"`
	Name     string         `json:"name"`
	Command  string         `json:"command"`
	Writes   []string       `json:"writes"`
	Current  bool           `json:"current,omitzero"`
}

type offer struct {
	To       stop            `json:"to"`
	Blockers []phase.Blocker `json:"blockers"`
}

func newStop(p phase.Position) stop {
	s := stop{Position: p, Phase: p.Name(), Name: p.String(), Command: p.Command()}
	for _, side := range []composite.Side{composite.Old, composite.New} {
		if p.Rung.Writes(side) {
			s.Writes = append(s.Writes, phase.StoreName(side))
		}
	}
	return s
}

// positions returns the usual ones in their order, with the site's own among them.
func positions(at phase.Position) []phase.Position {
	all := []phase.Position{phase.At(phase.MySQL), phase.At(phase.DualWrite), phase.At(phase.BothWrite), phase.At(phase.Cassandra)}
	for _, percent := range status.ReadSteps {
		all = append(all, phase.Position{Rung: phase.SomeReads, Percent: percent})
	}
	if !slices.ContainsFunc(all, at.Equal) {
		all = append(all, at)
	}
	slices.SortFunc(all, func(a, b phase.Position) int { // reads on named trackers come before those of the whole fleet
		return cmp.Or(cmp.Compare(a.Rung, b.Rung), cmp.Compare(len(b.Instances), len(a.Instances)), cmp.Compare(a.Percent, b.Percent))
	})
	return all
}

func newLadder(state phase.State, current status.Status) (l ladder) {
	for _, position := range positions(state.Position) {
		s := newStop(position)
		s.Current = position.Equal(state.Position)
		if l.Stops = append(l.Stops, s); s.Name == current.Goal {
			l.Next = &offer{s, current.Blockers}
		}
	}
	if state.Rung > phase.MySQL {
		to := phase.At(min(state.Rung-1, phase.DualWrite))
		_, err := state.Path(phase.Move{To: to}, phase.Facts{}) // the gates on the way back ask about the state alone
		l.Back = &offer{newStop(to), blockers(err)}
	}
	return l
}

// blockers returns nil unless the error is a refusal.
func blockers(err error) []phase.Blocker {
	if refusal, ok := errors.AsType[*phase.Refusal](err); ok {
		return refusal.Blockers
	}
	return nil
}
