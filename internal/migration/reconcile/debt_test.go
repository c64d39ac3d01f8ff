package reconcile_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

// miss has Cassandra miss one write of events that lie among the seeded ones, and returns them, newest first.
func (s *site) miss(count int) []events.Event {
	list := make([]events.Event, count)
	for i := range list {
		list[i] = repotest.Event("late", fmt.Sprint("l", i), -time.Duration(i)*time.Second, `{"campaign":"late"}`)
	}
	s.cassandra.Set(repotest.Down)
	must(s.t, s.tracker("a").Write(s.ctx, list))
	s.cassandra.Set(repotest.Healthy)
	return list
}

// oweFirstRelease records a debt of all the seeded events, as release 0.1.0 did.
func (s *site) oweFirstRelease(list []events.Event) {
	debt := fmt.Appendf(nil, `{"format":1,"value":{"periods":[[%d,%d]],"events":1}}`, list[len(list)-1].Time.UnixMicro(), list[0].Time.UnixMicro())
	_, err := s.mysql.Table().Swap(s.ctx, driver.Address{Family: "debt"}, "first", nil, debt, 0)
	must(s.t, err)
}

func TestOnlyWhatWasMissedIsReplayed(t *testing.T) {
	for _, count := range []int{100, 600} { // read by key, and by a scan
		onSite(t, func(t *testing.T, s *site) {
			s.seed(600)
			missed := s.miss(count)
			if rows, err := s.PayDebt(s.ctx, s.state()); err != nil || rows != int64(count) {
				t.Errorf("%d rows: %v", rows, err)
			}
			s.expect(s.cassandra, "", "late", missed...)
			s.expect(s.cassandra, "campaign", "late", missed...)
			s.expect(s.cassandra, "", "u")
		})
	}
}

func TestKeysThatAScanMeetsRarelyAreReadOneByOne(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		s.seed(1)
		must(t, s.mysql.Put(s.ctx, repotest.Batch(dated("crowd", 5500, repotest.Base.Add(-100*time.Second))...)))
		missed := s.miss(300)
		if rows, err := s.PayDebt(s.ctx, s.state()); err != nil || rows != 300 {
			t.Errorf("%d rows: %v", rows, err)
		}
		s.expect(s.cassandra, "", "late", missed...)
	})
}

func TestDebtIsReplayedUnderTheThrottle(t *testing.T) {
	for _, byKey := range []bool{true, false} {
		onSite(t, func(t *testing.T, s *site) {
			user, list := "u", s.seed(100)
			if byKey {
				user, list = "late", s.miss(100)
			} else {
				s.oweFirstRelease(list)
			}
			s.throttle(job.Throttle{Paused: true})
			wait := inBackground(func() error {
				_, err := s.PayDebt(s.ctx, s.state())
				return err
			})
			time.Sleep(20 * time.Second)
			s.expect(s.cassandra, "", user)
			s.throttle(job.Throttle{Rate: 10})
			start := time.Now()
			must(t, wait())
			if took := time.Since(start); took < 10*time.Second { // of the simulated clock
				t.Errorf("100 rows at 10 a second took %s", took)
			}
			s.expect(s.cassandra, "", user, list...)
		})
	}
}

func TestADebtThatCannotBeReplayedIsAnError(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		s.oweFirstRelease(s.seed(1))
		s.Own = nil
		if _, err := s.PayDebt(s.ctx, s.state()); err == nil {
			t.Error("no error")
		}
	})
}
