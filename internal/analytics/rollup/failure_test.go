package rollup

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

var errUnreadable = errors.New("unreadable")

// unreadable is a store that cannot read the lookups of one key, or of any if that is empty.
type unreadable struct {
	driver.Store
	key string
}

func (u unreadable) Read(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	if u.key == "" || partition.Value == u.key {
		return driver.Slice{}, errUnreadable
	}
	return u.Store.Read(ctx, partition, r)
}

func (s *testSite) rollupID() string {
	return definition{s.rollup.Name, s.rollup.Index, s.rollup.Value, s.rollup.Type}.id()
}

func (s *testSite) series(key string) *series {
	s.Helper()
	found, err := loadSeries(s.Context(), s.table, s.rollupID(), key)
	must(s, err)
	return found
}

func (s *testSite) overwrite(at driver.Address, field string, change func([]byte) []byte) {
	s.Helper()
	old, err := s.table.Get(s.Context(), at, field)
	must(s, err)
	if old == nil {
		s.Fatalf("%v has no cell %q", at, field)
	}
	_, err = s.table.Swap(s.Context(), at, field, old, change(slices.Clone(old)), 0)
	must(s, err)
}

func flipBit(value []byte) []byte {
	value[len(value)*2/3] ^= 1
	return value
}

func (s *testSite) expectFaulty(key string) {
	s.Helper()
	if _, err := runQuery(s.Context(), s.reader.view, s.rollup.Name, key, Query{From: s.start, Step: time.Minute}); !errors.Is(err, ErrFaulty) {
		s.Fatalf("key %s: got %v", key, err)
	}
}

// expectProblem takes an empty text to mean that there is none.
func (s *testSite) expectProblem(text string) {
	s.Helper()
	if all := strings.Join(s.reader.Problems(s.Context()), "\n"); !strings.Contains(all, text) || (text == "" && all != "") {
		s.Fatalf("the problems are %q, want %q", all, text)
	}
}

func TestAKeyThatCannotBeReadHoldsUpNoOther(t *testing.T) {
	s := newSite(t)
	s.drain()
	sound := s.store
	s.store = unreadable{sound, "bad"}
	s.write(click("bad", s.start, "bad", "7"))
	written := time.Now()
	for i, want := range []string{"1 1 1 1 1", "2 2 1 1 1", "3 3 1 1 1"} {
		s.write(clicks("a", s.start.Add(time.Duration(i)*time.Second), 0, 1)...)
		if err := s.workerOn(s).Drain(t.Context()); !errors.Is(err, ErrSetAside) || !errors.Is(err, errUnreadable) {
			t.Fatalf("got %v", err)
		}
		s.expect("a", day, want)
		if s.ask("bad", Query{}).Until.After(written) {
			t.Fatal("the answer claims to count an event that was set aside")
		}
		s.expectFresh("a", written)
	}
	s.expectProblem(`key "bad" of rollup spend lacks`)

	must(t, s.reader.Rebuild(t.Context(), ""))
	s.expect("a", day, "3 3 1 1 1")
	if err := s.workerOn(s).Drain(t.Context()); !errors.Is(err, ErrSetAside) {
		t.Fatalf("got %v", err)
	}
	s.expect("a", day, "3 3 1 1 1")
	if list, err := s.reader.List(t.Context()); err != nil || list.Rollups[0].State != "built" || !slices.Equal(list.Rollups[0].Faulty, []string{"bad"}) {
		t.Fatalf("after the build: %+v, %v", list, err)
	}

	s.store = sound
	s.drain()
	s.expect("bad", day, "1 7 7 7 7")
	s.expectFresh("bad", written)
	s.expectProblem("")
}

func TestAFirstBuildFinishesWithoutAKeyThatCannotBeRead(t *testing.T) {
	s := newSite(t)
	s.write(click("1", s.start, "a", "1"), click("2", s.start, "bad", "1"))
	s.store = unreadable{s.store, "bad"}
	if err := s.workerOn(s).Drain(t.Context()); !errors.Is(err, ErrSetAside) {
		t.Fatalf("got %v", err)
	}
	s.expect("a", day, "1 1 1 1 1")
	s.expectFaulty("bad")
}

func TestADamagedCellIsRepaired(t *testing.T) {
	damages := map[string]func([]byte) []byte{
		"a flipped bit": flipBit,
		"cut short":     func(value []byte) []byte { return value[:4] },
		"text":          func([]byte) []byte { return []byte("garbage") },
	}
	for name, damage := range damages {
		for _, family := range []string{"head", "page"} {
			for _, finder := range []string{"reader", "worker"} {
				t.Run(name+" in a "+family+" found by a "+finder, func(t *testing.T) {
					s := newSite(t)
					s.write(clicks("bad", s.start, time.Second*30, 400)...)
					s.drain()
					if bad := s.series("bad"); family == "head" {
						s.overwrite(bad.headAddress(), headField, damage)
					} else {
						s.overwrite(bad.pagesAddress(60), pageField(pageOf(60, s.start.Unix()).From), damage)
					}
					if finder == "reader" {
						s.expectFaulty("bad")
						s.expectProblem(`key "bad" of rollup spend does not answer`)
					}
					s.write(click("1", s.start, "a", "1"), click("2", s.start, "bad", "1"))
					written := time.Now()
					s.drain()
					s.expect("a", day, "1 1 1 1 1")
					s.expect("bad", day, "401 401 1 1 1")
					s.expectFresh("bad", written)
					s.expectProblem("")
					s.expectVerified()
				})
			}
		}
	}
}

func TestADamagedListingHoldsUpNoOtherKey(t *testing.T) {
	s := newSite(t)
	s.write(click("1", s.start, "a", "1"), click("2", s.start, "b", "1"))
	s.drain()
	s.overwrite(listingAddress(s.rollupID()), "a", flipBit)
	for _, wantProblem := range []bool{true, false} {
		page, err := s.reader.Keys(t.Context(), "spend", "", 10)
		if err != nil || len(page.Series) != 2 || (page.Series[0].Problem != "") != wantProblem || page.Series[1].Problem != "" {
			t.Fatalf("got %+v, %v", page, err)
		}
		s.drain()
	}
}

func TestDamageThatTheEventsCannotUndoIsAdmitted(t *testing.T) {
	s := newSite(t)
	s.write(click("old", s.start.Add(-40*day), "a", "1"), click("new", s.start, "a", "2"))
	s.drain()
	s.expire(30 * day)
	s.overwrite(s.series("a").headAddress(), headField, flipBit)

	from, to := s.table, openEmbedded(t).Table() // nor does it hold up retire
	must(t, StateTransfer{}.Prepare(t.Context(), from, to))
	must(t, StateTransfer{}.Complete(t.Context(), from, to))
	s.table = to
	s.expectFaulty("a")
	s.drain()
	s.expect("a", day, "1 2 2 2 2")
	if got := s.ask("a", Query{Step: day}).IncompleteBefore; got.Before(s.start.Add(-30 * day)) {
		t.Errorf("incomplete before %s", got)
	}
	if got := s.ask("a", Query{From: s.start}).IncompleteBefore; !got.IsZero() {
		t.Errorf("a recent range is incomplete before %s", got)
	}
}

func TestAWorkerThatCanReadNothingLeavesItsShards(t *testing.T) {
	s := newSite(t)
	s.drain()
	s.write(click("1", s.start, "a", "1"))
	s.store = unreadable{Store: s.store}
	if err := s.workerOn(s).Drain(t.Context()); !errors.Is(err, errUnreadable) || errors.Is(err, ErrSetAside) {
		t.Fatalf("got %v", err)
	}
}
