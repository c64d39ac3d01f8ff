package console

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/crossfade/crossfade/internal/app/status"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/serving/advice"
	"github.com/crossfade/crossfade/internal/serving/httpapi"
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

// positions returns the usual positions and the site's present one, in order.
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
		l.Stops = append(l.Stops, s)
		if s.Name == current.Goal {
			l.Next = &offer{s, current.Blockers}
		}
	}
	if state.Rung > phase.MySQL {
		to := phase.At(min(state.Rung-1, phase.DualWrite))
		_, err := state.Path(phase.Move{To: to}, phase.Facts{}) // the gates on the way back need no facts
		l.Back = &offer{newStop(to), advice.Blockers(err)}
	}
	return l
}

const (
	maxMoveBytes = 4 << 10
	moveTimeout  = 70 * time.Second // this and answerTimeout must fit in the server's limit of 90 s
	awaitDebt    = 10 * time.Second // how long a move waits for the trackers to pay the debt
)

type moveRequest struct {
	Phase   string `json:"phase"`
	Percent *int   `json:"percent"`
	// From is where the caller saw the site. Only a dry run may leave it out.
	From   *phase.Position `json:"from"`
	DryRun bool            `json:"dry_run"`
	Reason string          `json:"reason"`
}

// moveResult has both Steps and Blockers if a move was stopped on its way.
type moveResult struct {
	From     stop            `json:"from"`
	To       stop            `json:"to"`
	Steps    []string        `json:"steps"`
	Blockers []phase.Blocker `json:"blockers"`
}

func parseMove(body io.Reader) (asked moveRequest, to phase.Position, err error) {
	if err := json.UnmarshalRead(io.LimitReader(body, maxMoveBytes), &asked, json.RejectUnknownMembers(true)); err != nil {
		return asked, to, httpapi.Problemf(http.StatusBadRequest, "the body must be a move of at most %d bytes, as /openapi.json describes it: %v", maxMoveBytes, err)
	}
	if to, err = phase.Parse(asked.Phase, asked.Percent, nil); err != nil {
		return asked, to, httpapi.Problemf(http.StatusBadRequest, "%v", err)
	}
	if asked.From == nil && !asked.DryRun {
		return asked, to, httpapi.Problemf(http.StatusBadRequest, "a move needs from, the position that its dry run gave")
	}
	return asked, to, nil
}

func (c *Console) move(ctx context.Context, r *http.Request) (moveResult, error) {
	asked, to, err := parseMove(r.Body)
	if err != nil {
		return moveResult{}, err
	}
	state, err := c.site.Control.State(ctx)
	if err != nil {
		return moveResult{}, err
	}
	// The fleet may just have taken the same step by itself, which is no conflict.
	if asked.From != nil && !asked.From.Equal(state.Position) && !to.Equal(state.Position) {
		return moveResult{}, httpapi.Problemf(http.StatusConflict, "the site was moved to %s meanwhile, so nothing was done", state.Position)
	}
	request := c.site.Request(phase.Move{To: to}, strings.TrimSuffix("console: "+strings.TrimSpace(asked.Reason), ": "))
	request.From, request.AwaitDebt = &state.Position, awaitDebt

	var steps []phase.Position
	if asked.DryRun {
		steps, err = c.site.Control.Rehearse(ctx, state, request)
	} else {
		// A closed tab must not leave the site halfway.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), moveTimeout)
		defer cancel()
		steps, err = c.site.Control.Move(ctx, request)
	}
	result := moveResult{From: newStop(state.Position), To: newStop(to), Blockers: advice.Blockers(err)}
	for _, step := range steps {
		result.Steps = append(result.Steps, step.String())
	}
	if result.Blockers != nil {
		return result, nil
	}
	return result, err
}
