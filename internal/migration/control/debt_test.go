package control_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/driver"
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

func (o owed) copy(period control.Period) (rows int64, _ error) {
	for at := range o {
		if period[0] <= at && at <= period[1] {
			delete(o, at)
			rows++
		}
	}
	return rows, nil
}

// copier copies a key as the period of its time.
type copier func(control.Period) (int64, error)

func (c copier) CopyPeriod(_ context.Context, period control.Period) (int64, error) { return c(period) }

func (c copier) CopyKeys(_ context.Context, keys []events.Key) (total int64, _ error) {
	for _, key := range keys {
		rows, err := c(control.Period{key.Time, key.Time})
		if total += rows; err != nil {
			return total, err
		}
	}
	return total, nil
}

var failing = copier(func(control.Period) (int64, error) { return 0, repotest.ErrInjected })

// oweMany records one missed write of events a step apart, and returns their times.
func (s *site) oweMany(ledger *control.Ledger, count int, from time.Time, step time.Duration) (times []int64) {
	var batch driver.Batch
	for i := range count {
		key := events.Key{Time: from.Add(time.Duration(i) * step).UnixMicro(), ID: "e", UserID: "u", Version: 1}
		batch.Entries = append(batch.Entries, driver.Entry{Partition: driver.History("u"), Row: &driver.Row{Key: key}})
		times = append(times, key.Time)
	}
	must(s.t, ledger.Owe(s.ctx, batch))
	return times
}

// stored returns the cells of a family, and their size.
func (s *site) stored(family string) (cells []driver.Cell, size int) {
	must(s.t, driver.EachCell(s.ctx, s.home, driver.Address{Family: family}, "", func(cell driver.Cell) error {
		cells, size = append(cells, cell), size+len(cell.Value)
		return nil
	}))
	return cells, size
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
				_, err := s.PayDebt(s.ctx, failing)
				if !errors.Is(err, repotest.ErrInjected) {
					t.Fatal(err)
				}
			}
		}
		cells, err := s.home.Slice(s.ctx, driver.Address{Family: "debt"}, "", 1000)
		if size := len(fmt.Sprintf("%s", cells)); err != nil || len(cells) > len(ledgers)+1 || size > 20_000 {
			t.Errorf("%d records of %d bytes in all: %v", len(cells), size, err)
		}
		total := int64(len(lacking))
		if debt := s.debt(); debt != total {
			t.Errorf("the debt is %d, not %d", debt, total)
		}
		if paid, err := s.PayDebt(s.ctx, copier(lacking.copy)); err != nil || paid != total || s.debt() != 0 {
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
					_, _ = c.PayDebt(s.ctx, copier(func(period control.Period) (int64, error) {
						if random.IntN(8) == 0 {
							return 0, repotest.ErrInjected
						}
						rows, err := lacking.copy(period)
						if random.IntN(2) == 0 {
							act(depth + 1)
						}
						return rows, err
					}))
				}
				if len(lacking) > 0 && s.debt() == 0 {
					t.Fatalf("seed %d: no debt, though %v are owed", seed, lacking)
				}
			}
			for range 20 {
				act(0)
			}
			time.Sleep(time.Minute)
			if _, err := s.PayDebt(s.ctx, copier(lacking.copy)); err != nil || len(lacking) > 0 || s.debt() != 0 {
				t.Fatalf("seed %d: %v are unpaid, and the debt is %d: %v", seed, lacking, s.debt(), err)
			}
		})
	}
}

func TestDebtIsBoundedUnderHeavyTrafficAndAllOfItIsPaid(t *testing.T) {
	for name, c := range map[string]struct {
		age      time.Duration
		writes   int
		mostSize int
	}{"live events": {0, 20, 3 << 20}, "old events": {-1000 * time.Hour, 80, 48 << 20}} {
		t.Run(name, func(t *testing.T) {
			onSite(t, phase.DualWrite, func(t *testing.T, s *site) {
				ledger, lacking := s.NewLedger(), []int64{}
				for i := range c.writes {
					time.Sleep(time.Second)
					lacking = append(lacking, s.oweMany(ledger, 20_000, time.Now().Add(c.age), 50*time.Microsecond)...)
					if i%8 == 7 {
						if _, err := s.PayDebt(s.ctx, failing); !errors.Is(err, repotest.ErrInjected) {
							t.Fatal(err)
						}
					}
				}
				debts, _ := s.stored("debt")
				if _, size := s.stored("owed"); len(debts) > 2 || size > c.mostSize {
					t.Errorf("%d debts with keys of %d bytes", len(debts), size)
				}
				paid := make([]bool, len(lacking))
				_, err := s.PayDebt(s.ctx, copier(func(period control.Period) (rows int64, _ error) {
					for i, _ := slices.BinarySearch(lacking, period[0]); i < len(lacking) && lacking[i] <= period[1]; i++ {
						paid[i] = true
						rows++
					}
					return rows, nil
				}))
				if chunks, _ := s.stored("owed"); err != nil || slices.Contains(paid, false) || s.debt() != 0 || len(chunks) > 0 {
					t.Errorf("event %d is unpaid, and %d chunks are left: %v", slices.Index(paid, false), len(chunks), err)
				}
			})
		})
	}
}

func TestDebtOfTheFirstReleaseIsPaidAndKeysHaveALaterFormat(t *testing.T) {
	onSite(t, phase.DualWrite, func(t *testing.T, s *site) {
		lacking := owed{7: true}
		must(t, lacking.add(s.ctx, s.NewLedger(), repotest.Base))
		if cells, _ := s.stored("debt"); !strings.HasPrefix(string(cells[0].Value), `{"format":2,`) {
			t.Errorf("%s", cells)
		}
		_, err := s.home.Swap(s.ctx, driver.Address{Family: "debt"}, "first", nil, []byte(`{"format":1,"value":{"periods":[[5,9]],"events":1}}`), 0)
		must(t, err)
		if paid, err := s.PayDebt(s.ctx, copier(lacking.copy)); err != nil || paid != 2 || s.debt() != 0 {
			t.Errorf("paid %d: %v", paid, err)
		}
	})
}
