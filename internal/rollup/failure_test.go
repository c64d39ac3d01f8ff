package rollup

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository"
)

var errUnreadable = errors.New("unreadable")

// unreadable is a store that cannot read the lookups of one key, or of any if that is empty.
type unreadable struct {
	repository.Store
	key string
}

func (u unreadable) Read(ctx context.Context, partition repository.Partition, r repository.Range) (repository.Slice, error) {
	if u.key == "" || partition.Value == u.key {
		return repository.Slice{}, errUnreadable
	}
	return u.Store.Read(ctx, partition, r)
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
		if s.expect("a", day, want); s.ask("bad", Query{}).Fresh.Until.After(written) {
			t.Fatal("the answer claims to count an event that was set aside")
		}
	}

	must(t, s.reader.Rebuild(t.Context(), ""))
	if err := s.workerOn(s).Drain(t.Context()); !errors.Is(err, ErrSetAside) {
		t.Fatalf("got %v", err)
	}
	s.expectError(ErrBuilding)

	s.store = sound
	s.drain()
	if s.expect("bad", day, "1 7 7 7 7"); s.ask("bad", Query{}).Fresh.Until.Before(written) {
		t.Error("the freshness is still held back")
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

func TestAFailedWriteThatIsNeverRepeatedIsCounted(t *testing.T) {
	s := newSite(t)
	s.drain()
	var down atomic.Bool
	flaky := &rigged{testSite: s, hook: func(_ string, _ repository.Address, do func() error) error {
		if down.Load() {
			return errCrashed
		}
		return do()
	}}
	marked := &Marked{ReadWriter: s.store, Marker: &Marker{Table: flaky.Table}}
	down.Store(true)
	if repository.New(marked, s.table, s.schema).Write(t.Context(), clicks("a", s.start, time.Hour, 2)) == nil || marked.MarkFailed(t.Context()) == nil {
		t.Fatal("marks were left in a table that is down")
	}
	down.Store(false)
	must(t, marked.MarkFailed(t.Context()))
	s.drain()
	s.expect("a", day, "2 2 1 1 1")
}

func TestAnIntentWaitsForItsWrite(t *testing.T) {
	s := newSite(t)
	s.drain()
	intend := func(e events.Event) (repository.Batch, func()) {
		batch := s.schema.Batch([]repository.Row{repository.NewRow(&e)})
		withdraw, err := (&Marker{Table: s.Table}).Intend(t.Context(), batch.Entries)
		must(t, err)
		return batch, withdraw
	}
	batch, _ := intend(click("1", s.start, "a", "1"))
	_, withdraw := intend(click("2", s.start, "b", "1"))
	withdraw()
	shift := s.workerOn(s).shift(doubtLane, false)
	_, err := shift.work(t.Context())
	must(t, err)

	must(t, s.store.Put(t.Context(), batch))
	shift.seenSince = shift.seenSince.Add(-doubtFor)
	_, err = shift.work(t.Context())
	must(t, err)
	if s.expect("a", day, "1 1 1 1 1"); shift.Changes.Load() != 1 {
		t.Errorf("%d series were changed, want 1", shift.Changes.Load())
	}
}
