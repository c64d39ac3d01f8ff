package eraser

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/repository/driver"
)

// Item is one thing that is held about a user. It has either an Event or a Record.
type Item struct {
	Place string `json:"place"`
	// Erased is set for a row that an erasure hides, and that is still there.
	Erased bool `json:"erased,omitempty"`
	// Marker is set for the copy of a version that hides it.
	Marker bool           `json:"marker,omitempty"`
	Event  jsontext.Value `json:"event,omitempty"`
	// Record is anything else, in a form that depends on the place.
	Record jsontext.Value `json:"record,omitempty"`
}

// Disclosure sums up the answer to an access request.
type Disclosure struct {
	Items int64
	// Searched names the places that were searched to the end.
	Searched []string
	// Unreadable counts, by place, what cannot be tied to any user for sure and so may concern this one.
	Unreadable map[string]int64
	// Unswept is set if the user's erasure may not be done. There may then be lookup entries that no history leads to.
	Unswept bool
}

// Disclose visits all that is held about a user, erased or not, one place after another. It goes on past a place that
// cannot be searched, and then returns an error that names it.
func (e *Eraser) Disclose(ctx context.Context, userID string, visit func(Item) error) (Disclosure, error) {
	result := Disclosure{Unreadable: map[string]int64{}}
	if err := CheckUser(userID); err != nil {
		return result, err
	}
	state, err := e.Control.State(ctx)
	if err != nil {
		return result, err
	}
	if err := e.CheckConfig(ctx); err != nil {
		return result, err
	}
	list, err := e.Control.Erasures().Refresh(ctx)
	if err != nil {
		return result, err
	}
	if result.Unswept, err = e.isUnswept(ctx, list, userID); err != nil {
		return result, err
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	s := e.newRun(state).newSurvey([]string{userID}, time.Now().UnixMicro())
	s.list, s.show = list, func(item Item) error {
		result.Items++
		if err := visit(item); err != nil {
			stop(err) // it is not the place's fault
		}
		return ctx.Err()
	}
	places := s.places()
	if e.OldTables != nil && state.Retired { // they are no longer served, but they still hold their rows
		places = slices.Insert(places, 0, s.oldTablesPlace())
	}
	var failures error
	for _, p := range places {
		name := p.name
		if name == oldTablesName {
			name = "old tables"
		}
		err := p.search(s, ctx)
		if err == nil && p.unreadable != nil {
			result.Unreadable[name], err = p.unreadable(ctx)
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("search %s: %w", name, Redact(err, userID)))
		} else {
			result.Searched = append(result.Searched, name)
		}
	}
	return result, cmp.Or(context.Cause(ctx), failures)
}

// isUnswept goes by times, since no receipt names its users.
func (e *Eraser) isUnswept(ctx context.Context, list *erasure.List, userID string) (bool, error) {
	through, erased := list.ErasedThrough(userID)
	if !erased {
		return false, nil
	}
	left, err := e.Summary(ctx)
	isOlder := func(requested time.Time) bool { return !requested.IsZero() && requested.UnixMicro() <= through }
	return isOlder(left.OwedSince) || isOlder(left.UnsweptSince), err
}

// showRows does nothing in the survey of an erasure.
func (s *survey) showRows(place string, rows []driver.Row) error {
	if s.show == nil {
		return nil
	}
	for i := range rows {
		row := &rows[i]
		item := Item{Place: place, Erased: s.list.Covers(row.Key), Marker: row.Key.Marker}
		if event := row.Event(); row.WellFormed() {
			item.Event = event.AppendJSON(nil)
		} else {
			damaged := map[string]any{"damaged": true, "id": event.ID, "time": event.Time, "type": row.Type, "attributes": row.Attributes.JSON()}
			item.Record = erasure.NewHeld(event.UserID, damaged).Content
		}
		if err := s.show(item); err != nil {
			return err
		}
	}
	return nil
}

// showHeld does nothing in the survey of an erasure.
func (s *survey) showHeld(place string, held erasure.Held) error {
	switch {
	case s.show == nil:
		return nil
	case held.Row != nil:
		return s.showRows(place, []driver.Row{*held.Row})
	}
	return s.show(Item{Place: place, Record: held.Content})
}
