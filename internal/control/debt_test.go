package control_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/control"
	"github.com/crossfade/crossfade/internal/phase"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/repotest"
)

// owed holds the times of the events that Cassandra lacks.
type owed map[int64]bool

func (o owed) add(ctx context.Context, ledger *control.Ledger, at time.Time) error {
	event := repotest.Event("u", "e", 0, `{"click":1}`)
	event.Time = at
	err := ledger.Owe(ctx, repotest.Batch(event))
	if err == nil {
		o[at.UnixMicro()] = true
	}
	return err
}

func (o owed) copy(_ context.Context, from, through int64, wrote func(int) error) error {
	before := len(o)
	for at := range o {
		if from <= at && at <= through {
			delete(o, at)
		}
	}
	return wrote(before - len(o))
}

func (s *site) debt() int64 {
	s.t.Helper()
	debt, err := s.Debt(s.ctx)
	must(s.t, err)
	return debt
}

func TestDebtStaysCompactThroughAnOutageAndIsPaidExactly(t *testing.T) {
	onSite(t, phase.DualWrite, func(t *testing.T, s *site) {
		random, lacking := rand.New(rand.NewPCG(1, 0)), owed{}
		ledgers := []*control.Ledger{s.NewLedger(), s.NewLedger(), s.NewLedger()}
		for i := range 6 * 180 { // six hours
			time.Sleep(20 * time.Second)
			at := time.Now()
			if i%10 == 0 { // from a device with a wrong clock
				at = at.AddDate(random.IntN(3000)-1500, 0, 0)
			}
			must(t, lacking.add(s.ctx, ledgers[random.IntN(len(ledgers))], at))
			if i%25 == 0 {
				_, err := s.PayDebt(s.ctx, func(context.Context, int64, int64, func(int) error) error { return repotest.ErrInjected })
				if !errors.Is(err, repotest.ErrInjected) {
					t.Fatal(err)
				}
			}
		}
		cells, err := s.home.Slice(s.ctx, repository.Address{Family: "debt"}, "", 1000)
		if size := len(fmt.Sprintf("%s", cells)); err != nil || len(cells) > len(ledgers)+1 || size > 20_000 {
			t.Errorf("%d records of %d bytes in all: %v", len(cells), size, err)
		}
		total := int64(len(lacking))
		if debt := s.debt(); debt != total {
			t.Errorf("the debt is %d, not %d", debt, total)
		}
		if paid, err := s.PayDebt(s.ctx, lacking.copy); err != nil || paid != total || s.debt() != 0 {
			t.Errorf("paid %d of %d, and %d is left: %v", paid, total, s.debt(), err)
		}
	})
}

// Payers stall, fail and take over from each other while more is owed, and answers of the table get lost.
func TestDebtIsZeroOnlyIfNothingIsOwed(t *testing.T) {
	for seed := range uint64(20) {
		onSite(t, phase.DualWrite, func(t *testing.T, s *site) {
			random, lacking, flaky := rand.New(rand.NewPCG(seed, 0)), owed{}, &link{Table: s.home}
			c := control.New(flaky, nil, "tracker")
			ledger := c.NewLedger()
			var act func(depth int)
			act = func(depth int) {
				time.Sleep(time.Duration(random.IntN(4000)) * time.Millisecond)
				if flaky.losesAnswers.Store(random.IntN(6) == 0); depth > 1 || random.IntN(3) > 0 {
					_ = lacking.add(s.ctx, ledger, repotest.Base.Add(time.Duration(random.IntN(8))*time.Minute))
				} else {
					_, _ = c.PayDebt(s.ctx, func(ctx context.Context, from, through int64, wrote func(int) error) error {
						if random.IntN(8) == 0 {
							return repotest.ErrInjected
						}
						return lacking.copy(ctx, from, through, func(rows int) error {
							if random.IntN(2) == 0 {
								act(depth + 1)
							}
							return wrote(rows)
						})
					})
				}
				if len(lacking) > 0 && s.debt() == 0 {
					t.Fatalf("seed %d: no debt, though %v are owed", seed, lacking)
				}
			}
			for range 20 {
				act(0)
			}
			time.Sleep(time.Minute)
			if _, err := s.PayDebt(s.ctx, lacking.copy); err != nil || len(lacking) > 0 || s.debt() != 0 {
				t.Fatalf("seed %d: %v are unpaid, and the debt is %d: %v", seed, lacking, s.debt(), err)
			}
		})
	}
}
