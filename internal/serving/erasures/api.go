// Package erasures serves the erasure of a user, and the receipts, over HTTP.
package erasures

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/crossfade/crossfade/internal/erasure/eraser"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/serving/httpapi"
)

//go:embed openapi.json
var openAPI []byte

const (
	// maxErasing bounds the erasures and dry runs under way. Each holds a page of rows from every store.
	maxErasing = 4
	// queueTimeout and eraseTimeout must fit in the server's limit of 90 s.
	queueTimeout = 15 * time.Second
	eraseTimeout = time.Minute
	readTimeout  = 10 * time.Second

	defaultLimit = 50
	maxLimit     = 200
)

var errBusy = httpapi.Problemf(http.StatusTooManyRequests, "too many erasures are under way, so nothing was done: try again shortly, or give a list of users to `tracker erase --file`")

// Eraser is the part of eraser.Eraser that the routes use.
type Eraser interface {
	Submit(context.Context, eraser.Request) (eraser.Receipt, error)
	Get(ctx context.Context, id string) (eraser.Receipt, error)
	List(ctx context.Context, after string, limit int) (receipts []eraser.Receipt, next string, err error)
}

type service struct {
	eraser  Eraser
	erasing *semaphore.Weighted
}

// API returns the routes.
func API(e Eraser) httpapi.Part {
	s := &service{eraser: e, erasing: semaphore.NewWeighted(maxErasing)}
	return httpapi.Part{OpenAPI: openAPI, Routes: []httpapi.Route{
		{Method: http.MethodDelete, Path: "/v1/users/{user_id}", Summary: "Erase a user for good", Needs: httpapi.MayErase, Handle: s.erase},
		{Method: http.MethodGet, Path: "/v1/erasures", Summary: "List the receipts of erasures", Needs: httpapi.MayErase, Handle: httpapi.Answer(s.list)},
		{Method: http.MethodGet, Path: "/v1/erasures/{id}", Summary: "Read an erasure's receipt", Needs: httpapi.MayErase, Handle: httpapi.Answer(s.get)},
	}}
}

// swallowedParameter matches one that is part of another's value, because something else than & was put before it.
var swallowedParameter = regexp.MustCompile(`(?i)(dry.?run|suppress)=`)

// readRequest refuses whatever it would otherwise ignore, since that may have been meant to make the request a dry run.
func readRequest(r *http.Request) (request eraser.Request, err error) {
	parameters := httpapi.Parameters{"dry_run": httpapi.Flag(&request.DryRun), "suppress": httpapi.Flag(&request.Suppress), "reason": httpapi.Text(&request.Reason)}
	if err := parameters.Read(r); err != nil {
		return request, httpapi.Problemf(http.StatusBadRequest, "%v. Nothing was erased", err)
	}
	if swallowedParameter.MatchString(request.Reason) {
		return request, httpapi.Problemf(http.StatusBadRequest, `parameter "reason": holds another parameter; put & between them. Nothing was erased`)
	}
	if r.ContentLength != 0 {
		return request, httpapi.Problemf(http.StatusBadRequest, "this route takes no body: put dry_run, suppress and reason in the query. Nothing was erased")
	}
	user := r.PathValue("user_id")
	request.Users, request.Actor = eraser.Users(user), "token "+httpapi.TokenName(r)
	return request, eraser.CheckUser(user)
}

func (s *service) erase(w http.ResponseWriter, r *http.Request) error {
	request, err := readRequest(r)
	if err != nil {
		return err
	}
	receipt, err := s.submit(r.Context(), request)
	if receipt.ID != "" {
		w.Header().Set("Location", "../erasures/"+receipt.ID) // relative, since a proxy may serve the API under a path
	}
	if err != nil {
		return explain(eraser.Redact(err, r.PathValue("user_id")), receipt)
	}
	status := http.StatusAccepted
	if request.DryRun {
		status = http.StatusOK
	}
	httpapi.SendJSON(w, status, receipt)
	return nil
}

func (s *service) submit(ctx context.Context, request eraser.Request) (eraser.Receipt, error) {
	queued, stop := context.WithTimeout(ctx, queueTimeout)
	defer stop()
	if s.erasing.Acquire(queued, 1) != nil {
		return eraser.Receipt{}, errBusy
	}
	defer s.erasing.Release(1)
	ctx, cancel := context.WithTimeout(ctx, eraseTimeout)
	defer cancel()
	return s.eraser.Submit(ctx, request)
}

// explain tells the caller what became of an erasure that failed.
func explain(err error, receipt eraser.Receipt) error {
	_, refused := errors.AsType[*phase.Refusal](err)
	switch {
	case receipt.ID != "":
		return httpapi.Problemf(http.StatusServiceUnavailable,
			"erasure %s is stored and trackers go on with it, but the user may still be served. Its receipt says when that ends, and what holds it up", receipt.ID)
	case refused:
		return httpapi.Problemf(http.StatusConflict, "nothing was erased: %v", err)
	default:
		return err
	}
}

func (s *service) get(r *http.Request) (eraser.Receipt, error) {
	if err := (httpapi.Parameters{}).Read(r); err != nil {
		return eraser.Receipt{}, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), readTimeout)
	defer cancel()
	receipt, err := s.eraser.Get(ctx, r.PathValue("id"))
	if errors.Is(err, eraser.ErrUnknown) {
		return receipt, httpapi.Problemf(http.StatusNotFound, "%v: give the id of a receipt, and not that of a user", err)
	}
	return receipt, err
}

type page struct {
	Erasures []eraser.Receipt `json:"erasures"`
	Next     string           `json:"next,omitempty"`
}

func (s *service) list(r *http.Request) (p page, err error) {
	limit, cursor := defaultLimit, ""
	readLimit := func(value string) error {
		if httpapi.Whole(&limit)(value) != nil || limit < 1 || limit > maxLimit {
			return fmt.Errorf("must be a whole number from 1 to %d", maxLimit)
		}
		return nil
	}
	if err := (httpapi.Parameters{"limit": readLimit, "cursor": httpapi.Cursor(&cursor)}).Read(r); err != nil {
		return p, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), readTimeout)
	defer cancel()
	p.Erasures, p.Next, err = s.eraser.List(ctx, cursor, limit)
	return p, err
}
