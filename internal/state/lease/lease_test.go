package lease

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/embedded"
)

const ttl = 4 * time.Second

// withLease runs a test on a simulated clock, which the embedded table goes by too.
func withLease(t *testing.T, test func(*testing.T, Lease)) {
	synctest.Test(t, func(t *testing.T) {
		store, err := embedded.Open(filepath.Join(t.TempDir(), "store"))
		testenv.Must(t, err)
		defer store.Close()
		test(t, Named(store.Table(), "work", ttl))
	})
}

func acquire(t *testing.T, ctx context.Context, l Lease, want bool) *Held {
	t.Helper()
	held, err := l.Acquire(ctx)
	if err != nil || (held != nil) != want {
		t.Fatalf("acquired: %t, want %t; error %v", held != nil, want, err)
	}
	return held
}

func TestALeaseIsKeptUntilItIsReleased(t *testing.T) {
	withLease(t, func(t *testing.T, l Lease) {
		held := acquire(t, t.Context(), l, true)
		time.Sleep(5 * ttl)
		acquire(t, t.Context(), l, false)
		held.Release()

		acquire(t, t.Context(), l, true).ReleaseAfter(time.Hour)
		time.Sleep(59 * time.Minute)
		acquire(t, t.Context(), l, false)
		time.Sleep(2 * time.Minute)
		acquire(t, t.Context(), l, true).Release()
	})
}

func TestTheLeaseOfADeadHolderExpires(t *testing.T) {
	withLease(t, func(t *testing.T, l Lease) {
		life, die := context.WithCancel(t.Context())
		dead := acquire(t, life, l, true)
		die()
		acquire(t, t.Context(), l, false)
		time.Sleep(ttl + time.Second)
		successor := acquire(t, t.Context(), l, true)
		defer successor.Release()
		dead.Release()
		acquire(t, t.Context(), l, false)
	})
}

func TestWorkStopsOnlyIfAnotherHasTheLease(t *testing.T) {
	withLease(t, func(t *testing.T, l Lease) {
		err := l.Do(t.Context(), func(ctx context.Context) error {
			replace := func(next []byte) error {
				return document.UpdateCell(ctx, l.Table, l.At, l.Field, 0, func([]byte) ([]byte, error) { return next, nil })
			}
			testenv.Must(t, replace(nil)) // as if it had expired during an outage
			testenv.Must(t, periodic.Sleep(ctx, ttl))
			acquire(t, ctx, l, false)

			testenv.Must(t, replace([]byte("another")))
			return periodic.Sleep(ctx, ttl)
		})
		if !errors.Is(err, ErrLost) {
			t.Errorf("the work ended with %v", err)
		}
	})
}
