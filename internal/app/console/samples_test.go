package console

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/crossfade/crossfade/internal/migration/control"
)

func TestRatesOfAFleet(t *testing.T) {
	lease := func(instance string, second, written, reads int64) (l control.Lease) {
		l.Instance, l.Renewed, l.Written, l.Lag, l.Health.Cassandra.Reads = instance, time.Unix(second, 0), written, 1, reads
		l.Health.Cassandra.Errors = reads
		return l
	}
	before := []control.Lease{lease("steady", 10, 100, 50), lease("moved", 900, 100, 5000), lease("silent", 10, 7, 7), lease("gone", 10, 9000, 9000)}
	after := []control.Lease{lease("steady", 12, 120, 54), lease("moved", 904, 140, 12), lease("silent", 10, 7, 7), lease("new", 12, 9000, 9000)}
	got, ok := between(before, after)
	if diff := cmp.Diff(sample{Written: 10 + 10, Lag: 2, Cassandra: storeSample{Reads: 2 + 3, Errors: 2 + 3}}, got); diff != "" || !ok {
		t.Errorf("ok is %v; -want +got:\n%s", ok, diff)
	}
	if _, ok := between(after, after); ok {
		t.Error("leases that stand still gave a sample, where a gap is due")
	}
}

func TestOnlyTheNewestSamplesAreKept(t *testing.T) {
	var s samples
	for i := range 3 * samplesKept {
		s.add(sample{Time: time.Unix(int64(i), 0)})
	}
	if all := s.after(time.Time{}); len(all) != samplesKept || all[0].Time.Unix() != int64(2*samplesKept) {
		t.Errorf("%d samples are kept, from second %d", len(all), all[0].Time.Unix())
	}
	if newer := s.after(time.Unix(int64(3*samplesKept-2), 0)); len(newer) != 1 {
		t.Errorf("%d samples are after the last but one", len(newer))
	}
}
