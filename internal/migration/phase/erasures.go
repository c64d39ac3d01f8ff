package phase

import (
	"reflect"
	"strings"
)

// Format implements document.Versioned. Release 0.1.0 would ignore erasures, and refuses format 2.
func (s State) Format() (needed, newest int) {
	if s.Erasures > 0 {
		return 2, 2
	}
	return 1, 2
}

// OnlyErasedSince reports whether s differs from an earlier state by more erasures, and by nothing else.
func (s State) OnlyErasedSince(earlier State) bool {
	more := s.Erasures > earlier.Erasures
	s.Revision, s.Erasures = earlier.Revision, earlier.Erasures
	return more && reflect.DeepEqual(s, earlier)
}

// RequireErasures is the barrier of an erasure: it refuses while a tracker may acknowledge anything under a list that is
// shorter than length. The reports must have been read after a state that counts so many.
func RequireErasures(length int, reports []Report) error {
	if behind := instances(reports, func(r Report) bool { return r.Erasures < length }); len(behind) > 0 {
		return Refuse(GateTrackers, "migrator status", "%s has not yet reported the erasure", strings.Join(behind, ", "))
	}
	return nil
}
