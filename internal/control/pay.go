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
)

const (
	claimTime = 5 * time.Second
	// A payment goes by slices of time, which widen or narrow to hold about sliceRows.
	firstSlice = int64(10 * time.Second / time.Microsecond)
	sliceRows  = 50_000
)

// Copier copies the rows with from <= time <= through to Cassandra, and reports each page that it has written.
type Copier func(ctx context.Context, from, through int64, wrote func(rows int) error) error

var errTaken = errors.New("another payer took the debt")

// PayDebt replays the debt that no other payer is working on. It returns how many rows it wrote.
func (c *Control) PayDebt(ctx context.Context, copyPeriod Copier) (paid int64, err error) {
	d, err := c.claimDebt(ctx)
	if err != nil || d == nil {
		return 0, err
	}
	if paid, err = pay(ctx, d, copyPeriod); errors.Is(err, errTaken) {
		return paid, nil
	} else if err != nil {
		released := d.Value
		released.Claimed = time.Time{}
		_, _ = d.Swap(ctx, released)
		return paid, fmt.Errorf("replay the debt: %w", err)
	}
	return paid, nil
}

// claimDebt gathers every free debt into one document. Claiming a document makes its Ledger start a new one.
func (c *Control) claimDebt(ctx context.Context) (*Document[debt], error) {
	all, err := LoadAll[debt](ctx, c.table, debtAddress)
	if err != nil {
		return nil, err
	}
	var gathered *Document[debt]
	for _, d := range all {
		if time.Since(d.Value.Claimed).Abs() < claimTime {
			continue
		}
		if err := keepClaim(ctx, d, d.Value); errors.Is(err, errTaken) {
			continue
		} else if err != nil {
			return nil, err
		}
		if gathered == nil {
			gathered = d
			continue
		}
		if err := keepClaim(ctx, gathered, gathered.Value.plus(d.Value)); err != nil {
			return nil, err
		}
		if _, err := d.Delete(ctx); err != nil {
			return nil, err
		}
	}
	return gathered, nil
}

func keepClaim(ctx context.Context, d *Document[debt], value debt) error {
	value.Claimed = time.Now()
	swapped, err := d.Swap(ctx, value)
	if err == nil && !swapped {
		return errTaken
	}
	return err
}

// pay renews its claim on a timer, since one slow write must not look like a dead payer.
func pay(ctx context.Context, d *Document[debt], copyPeriod Copier) (paid int64, err error) {
	var left atomic.Pointer[debt]
	left.Store(new(d.Value))
	work, stop := context.WithCancelCause(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for Sleep(work, claimTime/5) == nil {
			if err := keepClaim(ctx, d, *left.Load()); err != nil {
				stop(err)
			}
		}
	})
	for width := firstSlice; err == nil && len(left.Load().Periods) > 0; {
		next := debt{Periods: slices.Clone(left.Load().Periods)}
		first, rows := &next.Periods[0], int64(0)
		through := min(first[1], first[0]+width)
		err = copyPeriod(work, first[0], through, func(page int) error {
			rows += int64(page)
			return work.Err()
		})
		if paid += rows; err != nil {
			err = cmp.Or(context.Cause(work), err)
			break
		}
		next.Events = max(left.Load().Events-rows, 1)
		if first[0] = through + 1; first[0] > first[1] {
			next.Periods = next.Periods[1:]
		} else if rows < sliceRows/2 {
			width *= 2
		} else if rows > sliceRows*2 {
			width = width/2 + 1
		}
		left.Store(&next)
	}
	stop(nil)
	if renewing.Wait(); err == nil {
		_, err = d.Delete(ctx)
	}
	return paid, err
}
