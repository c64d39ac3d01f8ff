package console

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/app/sidebyside"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/serving/httpapi"
	"github.com/crossfade/crossfade/repository/composite"
)

const (
	defaultRows   = 50
	maxRows       = 5000
	maxRowsBytes  = 8 << 20
	storesTimeout = 5 * time.Second // after this, only the store that holds every event is asked
)

// timeline is a user's newest rows, in every version.
type timeline struct {
	Stores []timelineStore `json:"stores"`
	Rows   []timelineRow   `json:"rows"`
	More   bool            `json:"more"`
	// Unreachable names a store that was left out because it did not answer.
	Unreachable string `json:"unreachable,omitempty"`
}

type timelineStore struct {
	Name string `json:"name"`
	// Written is false for a store that gets no events in this phase, and so is expected to lack some.
	Written bool `json:"written"`
}

type timelineRow struct {
	ID      string    `json:"id"`
	Time    time.Time `json:"time"`
	Version int64     `json:"event_version"`
	Marker  bool      `json:"marker,omitzero"`
	Copies  []rowCopy `json:"copies"` // in the order of Stores
}

type rowCopy struct {
	State string         `json:"state"`
	Event jsontext.Value `json:"event,omitzero"`
}

func (c *Console) copies(ctx context.Context, r *http.Request) (_ timeline, err error) {
	query := r.URL.Query()
	user := query.Get("user")
	if user == "" || len(user) > events.MaxIDBytes {
		return timeline{}, httpapi.Problemf(http.StatusBadRequest, "parameter user: must be a user id of 1 to %d bytes", events.MaxIDBytes)
	}
	limit := defaultRows
	if query.Has("limit") {
		if limit, err = strconv.Atoi(query.Get("limit")); err != nil || limit < 1 || limit > maxRows {
			return timeline{}, httpapi.Problemf(http.StatusBadRequest, "parameter limit: must be a whole number from 1 to %d", maxRows)
		}
	}
	state, err := c.site.Control.State(ctx)
	if err != nil {
		return timeline{}, err
	}
	sides := sidebyside.Sides(c.site, state)
	found, err := c.timeline(ctx, state, sides, user, limit)
	if err != nil && len(sides) > 1 {
		found, err = c.timeline(ctx, state, []composite.Side{state.Authority()}, user, limit)
		found.Unreachable = phase.StoreName(1 - state.Authority())
	}
	return found, err
}

func (c *Console) timeline(ctx context.Context, state phase.State, sides []composite.Side, user string, limit int) (t timeline, err error) {
	ctx, cancel := context.WithTimeout(ctx, storesTimeout)
	defer cancel()
	for _, side := range sides {
		t.Stores = append(t.Stores, timelineStore{phase.StoreName(side), state.Rung.Writes(side)})
	}
	if c.site.Embedded {
		t.Stores[0].Name = "Embedded"
	}
	size := 0
	err = sidebyside.Visit(ctx, c.site, state, sides, user, func(copies sidebyside.Copies) error {
		if len(t.Rows) == limit || size > maxRowsBytes {
			t.More = true
			return errEnough
		}
		first := copies.First()
		row := timelineRow{ID: first.Key.ID, Time: first.Event().Time, Version: first.Key.Version, Marker: first.Key.Marker}
		for i := range copies.Rows {
			row.Copies = append(row.Copies, rowCopy{copies.State(i), copies.JSON(i)})
			size += len(row.Copies[i].Event)
		}
		t.Rows = append(t.Rows, row)
		return nil
	})
	if t.More {
		err = nil
	}
	return t, err
}
