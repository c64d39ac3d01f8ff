package frequent

import "testing"

func TestACommonKeyOutlastsManyRareOnes(t *testing.T) {
	const limit, rounds, common = 10, 1000, -1
	counts := Counts[int]{}
	for i := range rounds {
		for _, key := range []int{common, 2 * i, 2*i + 1} {
			counts.Add(key, limit)
			if len(counts) > limit {
				t.Fatalf("%d keys are kept", len(counts))
			}
		}
	}
	if got := counts[common]; got > rounds || got < rounds-3*rounds/limit {
		t.Errorf("the common key counts %d of %d", got, rounds)
	}
}
