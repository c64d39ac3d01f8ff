package debt_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/debt"
	"github.com/crossfade/crossfade/internal/migration/period"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/embedded"
	"github.com/crossfade/crossfade/repository/repotest"
)

var must = testenv.Must

type site struct {
	t    *testing.T
	ctx  context.Context
	home driver.Table
}

// onSite runs a test on a simulated clock.
func onSite(t *testing.T, test func(*testing.T, *site)) {
	synctest.Test(t, func(t *testing.T) {
		store, err := embedded.Open(filepath.Join(t.TempDir(), "store.db"))
		must(t, err)
		t.Cleanup(func() { _ = store.Close() })
		test(t, &site{t, t.Context(), store.Table()})
	})
}

func (s *site) pay(c copier) (int64, error) { return debt.Pay(s.ctx, s.home, c) }

// expireLease is what happens to the lease of a payer that is frozen.
func (s *site) expireLease() {
	remove := func([]byte) ([]byte, error) { return nil, nil }
	must(s.t, document.UpdateCell(s.ctx, s.home, family.WorkLeases.Row("debt"), "holder", 0, remove))
}

// link is one process's way to a table.
type link struct {
	driver.Table
	// losesAnswers makes each swap take effect and then fail, and killed makes it fail without effect.
	losesAnswers, killed atomic.Bool
}

func (l *link) Swap(ctx context.Context, at driver.Address, field string, old, next []byte, ttl time.Duration) (bool, error) {
	if l.killed.Load() {
		return false, repotest.ErrInjected
	}
	swapped, err := l.Table.Swap(ctx, at, field, old, next, ttl)
	if l.losesAnswers.Load() {
		return false, repotest.ErrInjected
	}
	return swapped, err
}

// owed holds the times of the events that Cassandra lacks.
type owed map[int64]bool

func (o owed) add(ctx context.Context, ledger *debt.Ledger, at time.Time) error {
	event := repotest.Event("u", "e", 0, `{"click":1}`)
	event.Time = at
	err := ledger.Owe(ctx, repotest.Batch(event))
	if err == nil {
		o[at.UnixMicro()] = true
	}
	return err
}

func (o owed) copy(times period.Period) (rows int64, _ error) {
	for at := range o {
		if times[0] <= at && at <= times[1] {
			delete(o, at)
			rows++
		}
	}
	return rows, nil
}

// copier copies a key as the period of its time.
type copier func(period.Period) (int64, error)

func (c copier) CopyPeriod(_ context.Context, times period.Period) (int64, error) { return c(times) }

func (c copier) CopyKeys(_ context.Context, keys []events.Key) (total int64, _ error) {
	for _, key := range keys {
		rows, err := c(period.Period{key.Time, key.Time})
		total += rows
		if err != nil {
			return total, err
		}
	}
	return total, nil
}

var failing = copier(func(period.Period) (int64, error) { return 0, repotest.ErrInjected })

// oweMany records one missed write of events a step apart, and returns their times.
func (s *site) oweMany(ledger *debt.Ledger, count int, from time.Time, step time.Duration) (times []int64) {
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
	total, err := debt.Total(s.ctx, s.home)
	must(s.t, err)
	return total
}

func TestDebtStaysCompactThroughAnOutageAndIsPaidExactly(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		random, lacking := rand.New(rand.NewPCG(1, 0)), owed{}
		ledgers := []*debt.Ledger{debt.NewLedger(s.home), debt.NewLedger(s.home), debt.NewLedger(s.home)}
		for i := range 6 * 180 { // six hours
			time.Sleep(20 * time.Second)
			at := time.Now()
			if i%10 == 0 { // from a device with a wrong clock
				at = at.AddDate(random.IntN(3000)-1500, 0, 0)
			}
			must(t, lacking.add(s.ctx, ledgers[random.IntN(len(ledgers))], at))
			if i%25 == 0 {
				_, err := s.pay(failing)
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
		if got := s.debt(); got != total {
			t.Errorf("the debt is %d, not %d", got, total)
		}
		if paid, err := s.pay(copier(lacking.copy)); err != nil || paid != total || s.debt() != 0 {
			t.Errorf("paid %d of %d, and %d is left: %v", paid, total, s.debt(), err)
		}
	})
}

// Payers stall, fail and take over from each other while more is owed, and answers of the table get lost.
func TestDebtIsZeroOnlyIfNothingIsOwed(t *testing.T) {
	for seed := range uint64(20) {
		onSite(t, func(t *testing.T, s *site) {
			random, lacking, flaky := rand.New(rand.NewPCG(seed, 0)), owed{}, &link{Table: s.home}
			ledger := debt.NewLedger(flaky)
			var act func(depth int)
			act = func(depth int) {
				time.Sleep(time.Duration(random.IntN(4000)) * time.Millisecond)
				flaky.losesAnswers.Store(random.IntN(6) == 0)
				if depth > 1 || random.IntN(3) > 0 {
					_ = lacking.add(s.ctx, ledger, repotest.Base.Add(time.Duration(random.IntN(8))*time.Minute))
				} else {
					if random.IntN(2) == 0 {
						s.expireLease()
					}
					_, _ = debt.Pay(s.ctx, flaky, copier(func(times period.Period) (int64, error) {
						if random.IntN(8) == 0 {
							return 0, repotest.ErrInjected
						}
						rows, err := lacking.copy(times)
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
			if _, err := s.pay(copier(lacking.copy)); err != nil || len(lacking) > 0 || s.debt() != 0 {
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
			onSite(t, func(t *testing.T, s *site) {
				ledger, lacking := debt.NewLedger(s.home), []int64{}
				for i := range c.writes {
					time.Sleep(time.Second)
					lacking = append(lacking, s.oweMany(ledger, 20_000, time.Now().Add(c.age), 50*time.Microsecond)...)
					if i%8 == 7 {
						if _, err := s.pay(failing); !errors.Is(err, repotest.ErrInjected) {
							t.Fatal(err)
						}
					}
				}
				debts, _ := s.stored("debt")
				if _, size := s.stored("owed"); len(debts) > 2 || size > c.mostSize {
					t.Errorf("%d debts with keys of %d bytes", len(debts), size)
				}
				paid := make([]bool, len(lacking))
				_, err := s.pay(copier(func(times period.Period) (rows int64, _ error) {
					for i, _ := slices.BinarySearch(lacking, times[0]); i < len(lacking) && lacking[i] <= times[1]; i++ {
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
	onSite(t, func(t *testing.T, s *site) {
		lacking := owed{7: true}
		must(t, lacking.add(s.ctx, debt.NewLedger(s.home), repotest.Base))
		if cells, _ := s.stored("debt"); !strings.HasPrefix(string(cells[0].Value), `{"format":2,`) {
			t.Errorf("%s", cells)
		}
		_, err := s.home.Swap(s.ctx, driver.Address{Family: "debt"}, "first", nil, []byte(`{"format":1,"value":{"periods":[[5,9]],"events":1}}`), 0)
		must(t, err)
		if paid, err := s.pay(copier(lacking.copy)); err != nil || paid != 2 || s.debt() != 0 {
			t.Errorf("paid %d: %v", paid, err)
		}
	})
}

// oweThreePeriods stores a debt as release 0.1.0 does.
func (s *site) oweThreePeriods() owed {
	stored := `{"format":1,"value":{"periods":[[0,0],[5000000,5000000],[9000000,9000000]],"events":3}}`
	_, err := s.home.Swap(s.ctx, family.Debt.Row(""), "first", nil, []byte(stored), 0)
	must(s.t, err)
	return owed{0: true, 5e6: true, 9e6: true}
}

func TestOneProcessPaysAndWhatIsOwedMeanwhileStaysOwed(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		ledger, lacking := debt.NewLedger(s.home), owed{}
		must(t, lacking.add(s.ctx, ledger, repotest.Base))
		paid, err := s.pay(func(times period.Period) (int64, error) {
			must(t, lacking.add(s.ctx, ledger, repotest.Base.Add(time.Hour)))
			time.Sleep(time.Minute)
			if _, err := s.pay(failing); err != nil {
				t.Errorf("a second process paid: %v", err)
			}
			return lacking.copy(times)
		})
		if err != nil || paid != 1 || s.debt() != 1 {
			t.Errorf("paid %d, and %d is left: %v", paid, s.debt(), err)
		}
	})
}

func TestTheNextPayerGoesOnWhereOneWasKilled(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		lacking, way := s.oweThreePeriods(), &link{Table: s.home}
		_, _ = debt.Pay(s.ctx, way, copier(func(times period.Period) (int64, error) {
			if times[0] == 0 {
				return lacking.copy(times)
			}
			time.Sleep(1500 * time.Millisecond)
			way.killed.Store(true)
			return 0, repotest.ErrInjected
		}))
		time.Sleep(10 * time.Second)
		var copied []int64
		_, err := s.pay(func(times period.Period) (int64, error) {
			copied = append(copied, times[0])
			return lacking.copy(times)
		})
		if err != nil || !slices.Equal(copied, []int64{5e6, 9e6}) || s.debt() != 0 {
			t.Errorf("copied %v, and %d is left: %v", copied, s.debt(), err)
		}
	})
}

// A payer of release 0.1.0 knows no lease. It takes any document whose time is five seconds old, and may add to it.
func TestAPayerOfTheFirstReleaseKeepsOffAndLosesNothing(t *testing.T) {
	type firstDebt struct {
		Periods period.Set `json:"periods"`
		Events  int64      `json:"events"`
		Claimed time.Time  `json:"claimed"`
	}
	onSite(t, func(t *testing.T, s *site) {
		lacking := s.oweThreePeriods()
		_, err := s.pay(func(times period.Period) (int64, error) {
			if times[0] != 9e6 {
				return lacking.copy(times)
			}
			time.Sleep(time.Minute)
			must(t, document.Update(s.ctx, s.home, family.Debt.Row(""), "first", func(d *firstDebt) error {
				if age := time.Since(d.Claimed); age >= 5*time.Second {
					t.Errorf("the document looks abandoned for %s", age)
				}
				d.Periods = append(d.Periods, period.Period{20e6, 20e6}) // as if its clock were wrong
				lacking[20e6] = true
				return nil
			}))
			return lacking.copy(times)
		})
		must(t, err)
		if _, err := s.pay(lacking.copy); err != nil || len(lacking) > 0 || s.debt() != 0 {
			t.Errorf("%v are unpaid, and the debt is %d: %v", lacking, s.debt(), err)
		}
	})
}
