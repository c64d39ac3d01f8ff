package composite_test

import (
	"testing"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

func TestARemovalIsNeverOwed(t *testing.T) {
	r := newRig(t, phase.At(phase.DualWrite))
	must(t, r.Put(t.Context(), repotest.Batch(click)))
	removal := driver.Batch{Remove: repotest.Batch(click).Entries}
	r.next.Set(repotest.Down)
	if err := r.Put(t.Context(), removal); err == nil || len(r.owed) > 0 {
		t.Fatalf("with the new store down, got %v and %d debts", err, len(r.owed))
	}
	r.next.Set(repotest.Healthy)
	must(t, r.Put(t.Context(), removal))
	for _, store := range []*repotest.Faulty{r.old, r.next} {
		slice, err := store.Read(t.Context(), driver.History(click.UserID), driver.Everything(1))
		if err != nil || len(slice.Rows) > 0 {
			t.Errorf("the %s store has %v, %v", store.Label, slice.Rows, err)
		}
	}
}
