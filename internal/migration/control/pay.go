package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	claimTime = 5 * time.Second
	// A period is paid by slices of time, which widen or narrow to hold about sliceRows.
	firstSlice = int64(10 * time.Second / time.Microsecond)
	sliceRows  = 50_000
)

// Copier copies rows from MySQL to Cassandra, and returns how many it wrote.
type Copier interface {
	CopyKeys(ctx context.Context, keys []events.Key) (rows int64, err error)
	CopyPeriod(ctx context.Context, period Period) (rows int64, err error)
}

var errTaken = errors.New("another payer took the debt")

// PayDebt replays the debt that no other payer is working on. It returns how many rows it wrote.
func (c *Control) PayDebt(ctx context.Context, copier Copier) (paid int64, err error) {
	for more := true; more; {
		var d *document.Document[debt]
		if d, more, err = c.claimDebt(ctx); err != nil || d == nil {
			return paid, err
		}
		p := &payment{table: c.table, copier: copier, width: firstSlice}
		err := p.pay(ctx, d)
		if paid += p.rows; errors.Is(err, errTaken) {
			return paid, nil
		} else if err != nil {
			released := *p.left.Load()
			released.Claimed = time.Now().Add(-2 * claimTime)
			_, _ = d.Swap(ctx, released)
			return paid, fmt.Errorf("replay the debt: %w", err)
		}
	}
	return paid, nil
}

// Payers returns how many processes are replaying debt.
func (c *Control) Payers(ctx context.Context) (int, error) {
	all, err := document.LoadAll[debt](ctx, c.table, debtAddress)
	return len(slices.DeleteFunc(all, func(d *document.Document[debt]) bool { return !d.Value.isClaimed() })), err
}

// claimDebt gathers free debts into one document, and reports whether any did not fit. Claiming a document makes its
// Ledger start a new one.
func (c *Control) claimDebt(ctx context.Context) (gathered *document.Document[debt], more bool, err error) {
	all, err := document.LoadAll[debt](ctx, c.table, debtAddress)
	if err != nil {
		return nil, false, err
	}
	// What a payer gave up comes first, so that payments which keep failing do not leave ever more documents.
	slices.SortFunc(all, func(a, b *document.Document[debt]) int { return b.Value.Claimed.Compare(a.Value.Claimed) })
	for _, d := range all {
		if d.Value.isClaimed() {
			continue
		}
		if gathered != nil && gathered.Value.plus(d.Value).room() <= 0 {
			more = true
			continue
		}
		if err := keepClaim(ctx, d, d.Value); errors.Is(err, errTaken) {
			continue
		} else if err != nil {
			return nil, false, err
		}
		if gathered == nil {
			gathered = d
			continue
		}
		both, err := gathered.Value.plus(d.Value).spill(ctx, c.table)
		if err == nil {
			err = keepClaim(ctx, gathered, both)
		}
		if err == nil {
			_, err = d.Delete(ctx)
		}
		if err != nil {
			return nil, false, err
		}
	}
	return gathered, more, nil
}

func keepClaim(ctx context.Context, d *document.Document[debt], value debt) error {
	value.Claimed = time.Now()
	swapped, err := d.Swap(ctx, value)
	if err == nil && !swapped {
		return errTaken
	}
	return err
}

// payment is the replay of one debt.
type payment struct {
	table  driver.Table
	copier Copier
	left   atomic.Pointer[debt]
	rows   int64
	width  int64 // of the next slice of a period
}

// pay renews its claim on a timer, since one slow write must not look like a dead payer.
func (p *payment) pay(ctx context.Context, d *document.Document[debt]) error {
	p.left.Store(new(d.Value))
	work, stop := context.WithCancelCause(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for periodic.Sleep(work, claimTime/5) == nil {
			if err := keepClaim(ctx, d, *p.left.Load()); err != nil {
				stop(err)
			}
		}
	})
	err := p.replay(work)
	if err != nil {
		err = cmp.Or(context.Cause(work), err)
	}
	stop(nil)
	if renewing.Wait(); err == nil {
		_, err = d.Delete(ctx)
	}
	return err
}

// replay copies a part at a time, and keeps left up to date.
func (p *payment) replay(ctx context.Context) (err error) {
	for ctx.Err() == nil {
		next, rows := *p.left.Load(), int64(0)
		switch {
		case len(next.Chunks) > 0:
			rows, err = p.copyChunk(ctx, next.Chunks[0])
			next.Chunks = next.Chunks[1:]
		case len(next.Keys) > 0:
			rows, err = p.copyKeys(ctx, next.Keys)
			next.Keys = nil
		case len(next.Periods) > 0:
			next.Periods, rows, err = p.copySlice(ctx, next.Periods)
		default:
			return nil
		}
		if p.rows += rows; err != nil {
			return err
		}
		next.Events = max(next.Events-rows, 1)
		p.left.Store(&next)
	}
	return ctx.Err()
}

func (p *payment) copyKeys(ctx context.Context, list keyList) (rows int64, err error) {
	keys, err := list.parse()
	if err != nil {
		return 0, err
	}
	return p.copier.CopyKeys(ctx, keys)
}

func (p *payment) copyChunk(ctx context.Context, c chunk) (rows int64, err error) {
	stored, err := document.Load[keyList](ctx, p.table, chunksAddress, c.Field)
	if err != nil || !stored.Exists() { // an earlier payer has paid it
		return 0, err
	}
	if rows, err = p.copyKeys(ctx, stored.Value); err != nil {
		return rows, err
	}
	return rows, p.table.Remove(ctx, chunksAddress, c.Field)
}

// copySlice copies the start of the first period, and returns the rest.
func (p *payment) copySlice(ctx context.Context, periods Periods) (rest Periods, rows int64, err error) {
	first := periods[0]
	through := min(first[1], first[0]+p.width)
	if rows, err = p.copier.CopyPeriod(ctx, Period{first[0], through}); through == first[1] {
		return periods[1:], rows, err
	}
	if rows < sliceRows/2 {
		p.width *= 2
	} else if rows > sliceRows*2 {
		p.width = p.width/2 + 1
	}
	return slices.Concat(Periods{{through + 1, first[1]}}, periods[1:]), rows, err
}
