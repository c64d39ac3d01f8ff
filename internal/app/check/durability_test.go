package check

import "testing"

// The test servers are shared, so their settings cannot be varied.
func TestSettingsThatLoseAcceptedEvents(t *testing.T) {
	expect := func(n notes, warns bool, settings ...any) {
		t.Helper()
		if warned := len(n.findings) == 1 && n.findings[0].Level == Warning; warned != warns {
			t.Errorf("%v gives %+v", settings, n.findings)
		}
	}
	for atCommit, warns := range []bool{true, false, true} {
		var s server
		s.checkFlush(atCommit)
		expect(s.notes, warns, atCommit)
	}
	for _, c := range []struct {
		sync   string
		copies int
		warns  bool
	}{{"periodic", 1, true}, {"periodic", 3, false}, {"batch", 1, false}, {"group", 1, false}, {"", 1, false}} {
		var k keyspace
		k.checkCommitLog(c.sync, c.copies)
		expect(k.notes, c.warns, c.sync, c.copies)
	}
}
