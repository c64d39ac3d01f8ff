package console

import (
	"context"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/serving/httpapi"
)

const (
	maxMoveBytes = 4 << 10
	moveTimeout  = 70 * time.Second // with answerTimeout, within the server's 90 s for an answer
	awaitDebt    = 10 * time.Second // this tracker is paying it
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
	result := moveResult{From: newStop(state.Position), To: newStop(to), Blockers: blockers(err)}
	for _, step := range steps {
		result.Steps = append(result.Steps, step.String())
	}
	if result.Blockers != nil {
		return result, nil
	}
	return result, err
}
