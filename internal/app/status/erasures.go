package status

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/erasure/eraser"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
)

// An erasure that reports no failure counts as stuck after these times.
const (
	// longestUnattended leaves `tracker erase`, which holds no lease, the time to finish by itself.
	longestUnattended = time.Minute
	longestOwed       = 24 * time.Hour
	// longestUnswept allows for the sweep that was under way, the rest after it, and the erasure's own.
	longestUnswept = 3 * 24 * time.Hour
)

const erasuresTimeout = 3 * time.Second

// Erasures says what the erasures that are not done wait for. The status, the console and the metrics all show it.
type Erasures struct {
	eraser.Summary
	// Stuck and Next say why one of them does not advance, and what to do. They are empty if all do.
	Stuck string `json:"stuck,omitempty"`
	Next  string `json:"next,omitempty"`
}

// ReadErasures asks nothing of a site that has never erased. Attended says whether a tracker is running.
func ReadErasures(ctx context.Context, s *site.Site, state phase.State, attended bool) (Erasures, error) {
	if state.Erasures == 0 {
		return Erasures{}, nil
	}
	summary, err := s.Eraser().Summary(ctx)
	if err != nil {
		return Erasures{}, err
	}
	return judgeErasures(summary, attended), nil
}

func judgeErasures(summary eraser.Summary, attended bool) Erasures {
	const slowNext = "see `migrator throttle` and the trackers' logs; `tracker erasures finish` works on it, and says what it waits for"
	e := Erasures{Summary: summary}
	isOver := func(since time.Time, limit time.Duration) bool { return !since.IsZero() && time.Since(since) > limit }
	switch {
	case e.Problem != "" && attended:
		e.Stuck, e.Next = e.Problem, "mend that; the trackers go on by themselves"
	case e.Problem != "":
		e.Stuck, e.Next = e.Problem, "mend that, and then start a tracker or run `tracker erasures finish`"
	case !attended && (isOver(e.OwedSince, longestUnattended) || isOver(e.UnsweptSince, longestUnattended)):
		e.Stuck, e.Next = "no tracker is running", "start one, or keep `tracker erasures finish` running"
	case isOver(e.OwedSince, longestOwed):
		e.Stuck, e.Next = "its removal is not complete after "+age(e.OwedSince), slowNext
	case isOver(e.UnsweptSince, longestUnswept):
		e.Stuck, e.Next = "its sweep is not complete after "+age(e.UnsweptSince), slowNext
	}
	return e
}

func (s *Status) addErasures(ctx context.Context, of *site.Site, state phase.State) {
	ctx, cancel := context.WithTimeout(ctx, erasuresTimeout)
	defer cancel()
	attended := slices.ContainsFunc(s.Trackers, func(t Tracker) bool { return t.Role == control.RoleServe && t.State != "silent" })
	erasures, err := ReadErasures(ctx, of, state, attended)
	if err != nil {
		s.Problems = append(s.Problems, "The erasures cannot be read, so one may be stuck: "+err.Error()+advise("`tracker erasures list`"))
		return
	}
	s.Erasures = &erasures
	if erasures.Stuck != "" {
		s.Problems = append(s.Problems, "An erasure is stuck: "+erasures.Stuck+advise(erasures.Next))
	}
	s.Notes = append(s.Notes, erasures.notes()...)
}

func (e Erasures) notes() (notes []string) {
	if e.Owed > 0 {
		note := fmt.Sprintf("erasures whose removal is owed: %d, the oldest for %s", e.Owed, age(e.OwedSince))
		if len(e.Places) > 0 {
			note += ", in " + strings.Join(e.Places, ", ")
		}
		notes = append(notes, note)
	}
	if e.Unswept > 0 {
		notes = append(notes, fmt.Sprintf("erasures that are removed and wait for the sweep: %d, the oldest asked for %s ago", e.Unswept, age(e.UnsweptSince)))
	}
	return notes
}
