package reconcile_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

// filter gives the worker filtered stores, and returns a function that hides a user.
func (s *site) filter() (hide func(userID string)) {
	var current atomic.Pointer[erasure.List]
	s.Erased = func(context.Context) (*erasure.List, error) { return current.Load(), nil }
	s.Own = s.Erased.OwnStore(s.Own)
	s.Stores = [2]driver.Store{s.Own, s.Erased.Store(s.cassandra)}
	return func(userID string) {
		list := erasure.NewList([]byte("key"))
		current.Store(list.With(erasure.Segment{Through: repotest.Base.UnixMicro(), Hashes: []erasure.Hash{list.HashUser(userID)}}))
	}
}

func TestAnErasedUsersRowsAreFindingsOnceTheErasureIsDone(t *testing.T) {
	onSite(t, func(t *testing.T, s *site) {
		hide := s.filter()
		kept := s.seed(5)
		gone := repotest.Batch(repotest.Event("gone", "a", 0, `{"campaign":"c"}`), repotest.Event("gone", "b", -time.Second, `{"campaign":"c"}`))
		must(t, s.mysql.Put(s.ctx, gone))
		s.backfill(composite.New)
		must(t, s.mysql.Delete(s.ctx, gone.Entries[:3])) // which leaves one lookup
		hide("gone")
		for _, step := range []struct {
			underWay, repair              bool
			verdict                       string
			erased, repaired, beingErased int64
		}{
			{true, true, reconcile.Equal, 0, 0, 5},
			{false, false, reconcile.Differs, 3, 0, 0},
			{false, true, reconcile.Equal, 3, 3, 0},
			{false, false, reconcile.Equal, 0, 0, 0},
		} {
			s.IsErasing = func(context.Context) (bool, error) { return step.underWay, nil }
			var findings int64
			got, err := s.Verify(s.ctx, reconcile.VerifyOptions{Repair: step.repair, Found: func(f reconcile.Finding) error {
				if findings++; f.Kind != reconcile.Erased || f.UserID != "gone" || f.Repaired != step.repair {
					t.Errorf("found %+v", f)
				}
				return nil
			}})
			if err != nil || got.Verdict != step.verdict || got.Erased != step.erased || findings != step.erased ||
				got.Repaired != step.repaired || got.BeingErased != step.beingErased {
				t.Fatalf("%+v gave %s: %s, %v", step, got.Verdict, got, err)
			}
		}
		s.expect(s.mysql, "campaign", "c", kept...)
		s.expect(s.cassandra, "campaign", "c", kept...)
	})
}

// meddling acts before each scan and each read.
type meddling struct {
	driver.Store
	act func()
}

func (m meddling) Scan(ctx context.Context, span driver.Span, cursor []byte) (driver.ScanPage, error) {
	m.act()
	return m.Store.Scan(ctx, span, cursor)
}

func (m meddling) Read(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	m.act()
	return m.Store.Read(ctx, partition, r)
}

// The user's rows differ in both stores, so that suspects are stored before some of the erasures.
func TestAnErasureAtAnyMomentOfAVerificationLeavesNoDifference(t *testing.T) {
	for moment, reached := int64(1), true; reached; moment++ {
		onSite(t, func(t *testing.T, s *site) {
			hide := s.filter()
			batch := repotest.Batch(s.seed(2)...)
			s.backfill(composite.New)
			must(t, s.mysql.Delete(s.ctx, batch.Entries[:1]))
			must(t, s.cassandra.Delete(s.ctx, batch.Entries[4:]))
			s.IsErasing = func(context.Context) (bool, error) { return true, nil }
			var calls atomic.Int64
			s.Stores[composite.New] = meddling{s.Stores[composite.New], func() {
				if calls.Add(1) == moment {
					hide("u")
				}
			}}
			got, err := s.Verify(s.ctx, reconcile.VerifyOptions{})
			if reached = calls.Load() >= moment; err != nil || (got.Verdict == reconcile.Equal) != reached {
				t.Fatalf("an erasure at call %d of %d gave %s: %s, %v", moment, calls.Load(), got.Verdict, got, err)
			}
		})
	}
}
