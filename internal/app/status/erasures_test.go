package status

import (
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/erasure/eraser"
)

func TestWhichErasuresAreStuck(t *testing.T) {
	owed := func(ago time.Duration) eraser.Summary {
		return eraser.Summary{Owed: 1, OwedSince: time.Now().Add(-ago)}
	}
	unswept := func(ago time.Duration) eraser.Summary {
		return eraser.Summary{Unswept: 1, UnsweptSince: time.Now().Add(-ago)}
	}
	failing := owed(time.Second)
	failing.Problem = "cassandra: refused"
	for name, c := range map[string]struct {
		summary     eraser.Summary
		attended    bool
		stuck, next string
	}{
		"none":                  {eraser.Summary{}, false, "", ""},
		"a command is at it":    {owed(time.Second), false, "", ""},
		"a large file":          {owed(5 * time.Hour), true, "", ""},
		"a long sweep":          {unswept(30 * time.Hour), true, "", ""},
		"a store is down":       {failing, true, "cassandra: refused", "by themselves"},
		"and nobody would try":  {failing, false, "cassandra: refused", "erasures finish"},
		"left by a command":     {owed(time.Hour), false, "no tracker", "erasures finish"},
		"its sweep was left":    {unswept(time.Hour), false, "no tracker", "erasures finish"},
		"owed without a cause":  {owed(49 * time.Hour), true, "removal is not complete after 2d", "throttle"},
		"unswept with no cause": {unswept(100 * time.Hour), true, "sweep is not complete after 4d", "throttle"},
	} {
		got := judgeErasures(c.summary, c.attended)
		if (got.Stuck == "") != (c.stuck == "") || !strings.Contains(got.Stuck, c.stuck) || !strings.Contains(got.Next, c.next) {
			t.Errorf("%s: stuck %q, next %q", name, got.Stuck, got.Next)
		}
	}
}
