package site

import (
	"testing"

	"github.com/crossfade/crossfade/internal/state/family"
)

func TestRetireHasOneTransferForEachFamilyThatNeedsOne(t *testing.T) {
	transfers := map[family.Family]int{family.State: 1, family.ErasureList: 1} // control moves these itself
	for _, transfer := range new(Site).stateTransfers() {
		for _, f := range transfer.Families() {
			transfers[f]++
		}
	}
	for _, f := range family.All() {
		want := 0
		if f.OnRetire == family.Transfer {
			want = 1
		}
		if transfers[f] != want {
			t.Errorf("%d of stateTransfers name the family %q, not %d", transfers[f], f.Name, want)
		}
	}
}
