package eraser

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// MaxReasonBytes bounds a request's reason.
const MaxReasonBytes = 1000

// A chunk is one segment of the list, one entry of the history, and the most that a kill can make a step repeat.
const (
	chunkUsers = 10_000
	chunkBytes = 500_000
)

// Submit stores a request, and returns once no tracker serves its users. Advance or a tracker then removes them.
//
// If it returns an error with a receipt that has an ID, the request is stored, and trackers go on with it.
// A bad id or reason gives driver.ErrInvalid.
func (e *Eraser) Submit(ctx context.Context, request Request) (Receipt, error) {
	state, err := e.Control.State(ctx)
	if err == nil {
		err = checkReason(request.Reason)
	}
	if err != nil {
		return Receipt{}, err
	}
	var statements []Statement
	if request.Statement == nil {
		request.Statement = func(s Statement) error {
			statements = append(statements, s)
			return nil
		}
	}
	r := e.newRun(state)
	defer r.close()
	receipt := Receipt{
		Stage: Accepted, Actor: cmp.Or(request.Actor, e.Actor), Reason: request.Reason, Suppress: request.Suppress,
		Requested: now(), Remains: e.Remains(state),
	}
	if request.DryRun {
		receipt.Stage = Planned
		err = eachChunkOf(request, &receipt, func(users []string) error {
			_, err := r.survey(ctx, users, time.Now().UnixMicro(), &receipt, request)
			e.report(Progress{Step: "searching", Done: receipt.Users})
			return err
		})
	} else {
		receipt, err = r.submit(ctx, request, receipt)
	}
	receipt.Statements = statements
	return e.brief(receipt), err
}

func now() time.Time { return time.Now().UTC().Truncate(time.Millisecond) }

func (r *run) submit(ctx context.Context, request Request, receipt Receipt) (Receipt, error) {
	if _, err := checkedNow(ctx, r.Control.CurrentTable()); err != nil {
		return Receipt{}, err
	}
	receipt.ID = newID(receipt.Requested)
	held, err := requestLease(r.Control.Table(), receipt.ID).Acquire(ctx)
	if held == nil {
		return Receipt{}, cmp.Or(err, errChanged)
	}
	defer held.Release()
	ctx = held.Context()
	d := document.New[open](r.Control.CurrentTable(), openRow, receipt.ID)
	if err := r.store(ctx, d, request, receipt); err != nil {
		cleaning, cancel := context.WithTimeout(context.WithoutCancel(ctx), control.AttemptTimeout)
		defer cancel()
		_ = discard(cleaning, d) // or else a tracker does
		return Receipt{}, err
	}
	if err := r.hide(ctx, d, request); err != nil {
		return d.Value.Receipt, fmt.Errorf("erasure %s is stored and trackers go on with it, but its users may still be served: %w", receipt.ID, held.Explain(err))
	}
	// Once their owner has run the statements, nothing tells which buckets the rows of old tables were counted in.
	if len(d.Value.Receipt.OldTables) > 0 {
		_ = r.removeFrom(ctx, d, r.oldTablesPlace()) // a failure is owed, and is in the receipt
	}
	return d.Value.Receipt, nil
}

// store stores the request before its users, so that a kill leaves no id that nothing leads to.
func (r *run) store(ctx context.Context, d *openDocument, request Request, receipt Receipt) error {
	chunks := 0
	err := eachChunkOf(request, &receipt, func(users []string) error {
		if chunks == 0 {
			if _, err := r.Control.Erasures().Prepare(ctx); err != nil {
				return err
			}
			if err := save(ctx, d); err != nil {
				return err
			}
		}
		chunks++
		r.report(Progress{Step: "reading the users", Done: receipt.Users})
		return setCell(ctx, d.Table, family.ErasureUsers.Row(d.Field), chunkField(chunks-1), users)
	})
	if err != nil {
		return err
	}
	for _, p := range r.places() {
		receipt.outcome(p.name)
	}
	d.Value = open{Receipt: receipt, Chunks: chunks}
	if err := save(ctx, d); err != nil {
		return err
	}
	if _, err := r.Control.State(ctx); err != nil || r.Control.CurrentTable() == d.Table {
		return err
	}
	return errors.New("MySQL was retired while the erasure was being stored; ask for it again")
}

// eachChunkOf checks and counts a request's users, takes them out of the receipt's texts, and visits each of them once.
func eachChunkOf(request Request, receipt *Receipt, visit func(users []string) error) error {
	hasher := erasure.NewList(nil)
	seen := map[erasure.Hash]struct{}{}
	var users []string
	size := 0
	flush := func() error {
		receipt.Users += int64(len(users))
		receipt.Actor, receipt.Reason = redact(receipt.Actor, users), redact(receipt.Reason, users)
		full := users
		users, size = nil, 0
		return visit(full)
	}
	for user, err := range request.Users {
		if err := cmp.Or(err, CheckUser(user)); err != nil {
			return err
		}
		hash := hasher.HashUser(user)
		if _, repeated := seen[hash]; repeated {
			continue
		}
		if len(users) == chunkUsers || size >= chunkBytes {
			if err := flush(); err != nil {
				return err
			}
		}
		seen[hash] = struct{}{}
		users, size = append(users, user), size+len(user)
	}
	if len(users) == 0 {
		return fmt.Errorf("%w: it names no user", driver.ErrInvalid)
	}
	return flush()
}

// CheckUser returns driver.ErrInvalid for an id that no event can have.
func CheckUser(userID string) error {
	if userID == "" || len(userID) > events.MaxIDBytes || !utf8.ValidString(userID) {
		return fmt.Errorf("%w: a user id is 1 to %d bytes of UTF-8", driver.ErrInvalid, events.MaxIDBytes)
	}
	return nil
}

func checkReason(reason string) error {
	if len(reason) > MaxReasonBytes || !utf8.ValidString(reason) {
		return fmt.Errorf("%w: a reason is up to %d bytes of UTF-8", driver.ErrInvalid, MaxReasonBytes)
	}
	return nil
}

// redact takes ids out of a text that will be stored, whatever their case.
// A short id counts only as a whole word, so that erasing user 7 leaves "ticket 4711" alone.
func redact(text string, users []string) string {
	const shortID = 6
	lower := strings.ToLower(text)
	for _, user := range users {
		if len(user) > len(text) || !strings.Contains(lower, strings.ToLower(user)) {
			continue
		}
		before, after := "", ""
		if len(user) < shortID {
			before, after = `^|[^\pL\pN]`, `$|[^\pL\pN]`
		}
		quoted := regexp.MustCompile("(?i)(" + before + ")" + regexp.QuoteMeta(user) + "(" + after + ")")
		for range 2 { // two matches may share the character between them
			text = quoted.ReplaceAllString(text, "${1}***${2}")
		}
	}
	return text
}

// hide puts the request's chunks on the list, and waits until every tracker obeys that.
func (r *run) hide(ctx context.Context, d *openDocument, caller Request) error {
	request := &d.Value
	for request.Listed < request.Chunks {
		users, err := loadChunk(ctx, d.Table, d.Field, request.Listed)
		if err == nil && len(users) == 0 {
			err = errChanged
		}
		if err != nil {
			return err
		}
		surveyed := request.Receipt.clone()
		if err := r.list(ctx, users, request, &surveyed, caller); err != nil {
			return r.noteProblem(ctx, d, &request.Receipt.Problem, err, users)
		}
		request.Receipt = surveyed
		request.Listed++
		if err := save(ctx, d); err != nil {
			return err
		}
		r.report(Progress{Step: "hiding", Done: int64(request.Listed), Total: int64(request.Chunks)})
	}
	if err := r.await(ctx); err != nil {
		return r.noteProblem(ctx, d, &request.Receipt.Problem, err, nil)
	}
	if err := r.emptyServed(ctx, d); err != nil {
		return err
	}
	request.Receipt.Stage, request.Receipt.Hidden, request.Receipt.Problem = Hidden, now(), ""
	return save(ctx, d)
}

// emptyServed removes what no filter hides. Each place stays owed, so a failure there is only noted.
func (r *run) emptyServed(ctx context.Context, d *openDocument) error {
	list, err := r.Control.Erasures().Refresh(ctx)
	if err != nil {
		return err
	}
	receipt := &d.Value.Receipt
	empty := func(holder erasure.Holder, users []string) error {
		timeout := briefTimeout
		if receipt.Users > fewUsers {
			timeout = holderTimeout
			r.throttle(ctx)
			if err := r.pacer.Wait(ctx, 1); err != nil {
				return err
			}
		}
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		_, err := holder.Erase(ctx, list, users)
		return err
	}
	for _, holder := range r.Served {
		for index := range d.Value.Chunks {
			users, err := loadChunk(ctx, d.Table, d.Field, index)
			if err != nil || len(users) == 0 {
				return cmp.Or(err, errChanged)
			}
			if err := empty(holder, users); err != nil {
				receipt.outcome(holder.Name()).Problem = Redact(err, users...).Error()
				break
			}
		}
	}
	return ctx.Err()
}

func (r *run) list(ctx context.Context, users []string, request *open, receipt *Receipt, caller Request) error {
	segment, err := r.segment(ctx, users, receipt, caller)
	if err != nil {
		return err
	}
	segment.Suppress = receipt.Suppress
	action := fmt.Sprintf("erasure %s by %s", receipt.ID, receipt.Actor)
	if request.Chunks > 1 {
		action += fmt.Sprintf(", part %d of %d", request.Listed+1, request.Chunks)
	}
	_, err = r.Control.Erasures().Append(ctx, segment, control.Change{Action: action, Reason: receipt.Reason})
	return err
}

// segment surveys some users, and returns the segment that covers all that is stored of them.
func (r *run) segment(ctx context.Context, users []string, receipt *Receipt, caller Request) (erasure.Segment, error) {
	list, err := r.Control.Erasures().Prepare(ctx)
	if err != nil {
		return erasure.Segment{}, err
	}
	began, err := checkedNow(ctx, r.Control.CurrentTable())
	if err != nil {
		return erasure.Segment{}, err
	}
	later, err := r.survey(ctx, users, began.UnixMicro(), receipt, caller)
	segment := erasure.Segment{Through: began.Add(time.Since(began)).UnixMicro()} // a jump of the clock does not count
	for _, user := range users {
		segment.Hashes = append(segment.Hashes, list.HashUser(user))
	}
	for key := range later {
		segment.Hashes = append(segment.Hashes, list.HashEvent(key))
	}
	return segment, err
}

func (e *Eraser) await(ctx context.Context) error {
	list, err := e.Control.Erasures().Refresh(ctx)
	if err != nil {
		return err
	}
	return e.Control.Erasures().Await(ctx, list.Len())
}

// Unsuppress lets a suppressed user's events be stored again, if they are dated after now. What was erased stays erased.
func (e *Eraser) Unsuppress(ctx context.Context, userID, actor, reason string) error {
	if err := cmp.Or(CheckUser(userID), checkReason(reason)); err != nil {
		return err
	}
	state, err := e.Control.State(ctx)
	if err != nil {
		return err
	}
	list, err := e.Control.Erasures().Refresh(ctx)
	if err != nil {
		return err
	}
	// The segment erases all up to now, so it must never name another user.
	if !isSuppressed(list, userID) {
		return cmp.Or(e.await(ctx), ErrNotSuppressed) // an earlier call may have been cut short while it waited
	}
	r := e.newRun(state)
	defer r.close()
	users := []string{userID}
	segment, err := r.segment(ctx, users, &Receipt{}, Request{})
	if err != nil {
		return err
	}
	segment.Unsuppress = true
	change := control.Change{Action: "end of a user's suppression, by " + redact(cmp.Or(actor, e.Actor), users), Reason: redact(reason, users)}
	if _, err := e.Control.Erasures().Append(ctx, segment, change); err != nil {
		return err
	}
	return e.await(ctx)
}

func isSuppressed(list *erasure.List, userID string) bool {
	through, _ := list.Through(userID)
	return through > events.MaxTime.UnixMicro()
}
