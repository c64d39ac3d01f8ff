package rollup

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/crossfade/crossfade/repository/driver"
)

func (s *testSite) verify(repair bool) Verification {
	s.Helper()
	found, err := s.workerOn(s).Verify(s.Context(), VerifyOptions{Repair: repair, Parallel: 2})
	must(s, err)
	return found
}

func (s *testSite) expectVerified() {
	s.Helper()
	if found := s.verify(false); len(found.Findings) > 0 {
		s.Fatalf("the verifier found %+v", found)
	}
}

func TestVerifyFindsAndRepairs(t *testing.T) {
	s := newSite(t)
	s.write(clicks("extra", s.start.Add(-2*day), 0, 1)...)
	for _, key := range []string{"altered", "coarse", "damaged", "right", "unlisted"} {
		s.write(clicks(key, s.start, time.Minute, 2)...)
	}
	s.write(clicks("long", s.start.Add(-4*day), time.Minute, 3*maxLeaves)...)
	s.drain()
	s.expectVerified()

	id := s.rollupID()
	s.writeUnmarked(click("m", s.start, "missing", "1"), click("a", s.start, "altered", "1"), click("l", s.start.Add(-3*day), "long", "1"))
	must(t, s.store.Delete(t.Context(), s.schema.Batch([]driver.Row{driver.NewRow(&s.sent[0])}).Entries))
	s.overwrite(s.series("damaged").headAddress(), headField, flipBit)
	must(t, s.table.Remove(t.Context(), listingAddress(id), "unlisted"))
	coarse := s.series("coarse")
	coarse.Changes[24*3600][s.start.Unix()] = summary{s.start.Unix(), 2, "3", "1", "1"}
	must(t, coarse.commit(t.Context()))
	s.write(clicks("right", s.start.Add(time.Hour), 0, 1)...) // marked, and not counted yet

	found := s.verify(false)
	want := []Finding{
		{Key: "altered", Altered: 5}, {Key: "coarse", Altered: 1}, {Key: "damaged", Damage: "a stored part of the rollup is damaged: its checksum is wrong"},
		{Key: "extra", Extra: 5}, {Key: "long", Altered: 5}, {Key: "missing", Missing: 5}, {Key: "unlisted", Damage: errUnlisted.Error()},
	}
	byKey := cmpopts.SortSlices(func(a, b Finding) bool { return a.Key < b.Key })
	if diff := cmp.Diff(want, found.Findings, byKey, cmpopts.IgnoreFields(Finding{}, "Rollup", "From", "To")); diff != "" || found.Keys != 8 {
		t.Fatalf("of %d keys (-want +got):\n%s", found.Keys, diff)
	}
	s.expectFaulty("altered")
	s.expectProblem(`key "altered"`)
	if found := s.verify(true); found.Wrong != 7 || found.Repaired != 7 {
		t.Fatalf("the repair: %+v", found)
	}
	s.expect("altered", day, "3 3 1 1 1")
	s.expect("extra", day)
	s.expectProblem("")
	s.expectVerified()
}

func TestVerifyGoesOnPastAKeyThatCannotBeRead(t *testing.T) {
	s := newSite(t)
	s.write(click("1", s.start, "a", "1"), click("2", s.start, "b", "1"))
	s.drain()
	s.writeUnmarked(click("3", s.start, "b", "1"))
	s.store = unreadable{s.store, "a"}
	if found := s.verify(false); found.Unreadable != 1 || found.Wrong != 1 {
		t.Fatalf("got %+v", found)
	}
	s.drain()
	s.expect("b", day, "2 2 1 1 1")
}

func TestTooManyWrongKeysCostABuild(t *testing.T) {
	s := newSite(t)
	s.drain()
	for key := range maxFaults + 1 {
		s.sent = append(s.sent, click(fmt.Sprint(key), s.start, fmt.Sprint(key), "1"))
	}
	s.writeUnmarked(s.sent...)
	if found := s.verify(false); found.Wrong != maxFaults+1 {
		t.Fatalf("%d keys are wrong", found.Wrong)
	}
	s.expectError(ErrBuilding)
	s.expectProblem("too many")
}

func TestVerifyRaisesNoFalseAlarmUnderTraffic(t *testing.T) {
	s := newSite(t)
	s.drain()
	done := make(chan struct{})
	var traffic sync.WaitGroup
	traffic.Go(func() {
		defer close(done)
		for i := range 40 {
			e := click(fmt.Sprint(i), time.Now().Add(-time.Duration(i%4)*time.Hour), campaigns[i%3], "1")
			s.write(e)
			e.Version++
			s.write(e)
		}
	})
	repeat := func(work func()) {
		for {
			select {
			case <-done:
				return
			default:
				work()
			}
		}
	}
	traffic.Go(func() { repeat(func() { s.drain() }) })
	defer traffic.Wait()
	repeat(s.expectVerified)
}

func TestVerifyLeavesOutARollupThatIsDueToBeBuiltAgain(t *testing.T) {
	s := newSite(t)
	s.write(click("1", s.start, "a", "1"))
	s.drain()
	s.writeUnmarked(click("2", s.start, "a", "1"))
	s.markOldRows = func(ctx context.Context) error { return RequestRefresh(ctx, s.table, "a table has changed") }
	found, err := s.workerOn(s).Verify(t.Context(), VerifyOptions{})
	must(t, err)
	if found.Wrong != 0 || !cmp.Equal(found.Building, []string{"spend"}) {
		t.Errorf("got %+v", found)
	}
	s.expect("a", day, "1 1 1 1 1")
}

func TestAFindingNamesTheNextCommand(t *testing.T) {
	s := suspect{rollup: &rollup{}, err: driver.ErrNoTables}
	if got := s.finding().Unreadable; !strings.HasSuffix(got, "run `migrator init`") {
		t.Errorf("the finding is %q", got)
	}
}
