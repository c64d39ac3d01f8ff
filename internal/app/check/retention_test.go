package check

import (
	"strings"
	"testing"
	"time"
)

func TestTheLogMustOutlastAnOutageAndTheBackfill(t *testing.T) {
	const day = 24 * time.Hour
	for _, c := range []struct {
		version        string
		kept, backfill time.Duration
		fix            string
	}{
		{"8.4.2", 0, 9 * day, ""},
		{"8.4.2", 3 * day, time.Hour, ""},
		{"8.4.2", day, time.Hour, "binlog_expire_logs_seconds = 259200;"},
		{"5.7.44-log", 7 * day, 4*day + time.Hour, "expire_logs_days = 9;"},
		{"10.11.6-MariaDB", time.Hour, 0, "expire_logs_days = 3;"},
	} {
		s := server{followsLog: true, logRetention: c.kept, primary: &connection{version: c.version}}
		s.checkLogRetention(c.backfill)
		if f := s.findings[0]; (f.Level == OK) != (c.fix == "") || !strings.Contains(f.Fix, c.fix) {
			t.Errorf("%+v gave %+v", c, f)
		}
	}
}
