package corrections

import (
	"strconv"
	"testing"
)

func TestALargeEventSetHasAFixedSizeAndFewFalseMatches(t *testing.T) {
	const members, probed = 3_000_000, 100_000
	var list eventSet
	for i := range members {
		list.add([]eventHash{hashEvent("u", strconv.Itoa(i))})
	}
	falseMatches := 0
	for i := range probed {
		if !list.mayHave(hashEvent("u", strconv.Itoa(i*members/probed))) {
			t.Fatal("a member was lost")
		}
		if list.mayHave(hashEvent("other", strconv.Itoa(i))) {
			falseMatches++
		}
	}
	if bytes := 8 * len(list.bloom); len(list.exact) > 0 || bytes > 16<<20 || falseMatches > probed/1000 {
		t.Errorf("%d exact members, %d bytes, %d false matches", len(list.exact), bytes, falseMatches)
	}
}
