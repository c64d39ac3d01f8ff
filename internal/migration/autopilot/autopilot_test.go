package autopilot

import (
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
)

func TestBreach(t *testing.T) {
	limits := Limits{ErrorPercent: 1, ReadP99: 100 * time.Millisecond}
	for _, test := range []struct {
		health control.Health
		want   string
	}{
		{control.Health{Compared: 10}, ""},
		{control.Health{Cassandra: control.StoreHealth{Reads: 1, Errors: 1}}, ""},
		{control.Health{Cassandra: control.StoreHealth{Reads: 2, Errors: 2}}, "2 of 2 calls"},
		{control.Health{Cassandra: control.StoreHealth{Reads: 500, Writes: 500, Errors: 10}}, ""},
		{control.Health{Cassandra: control.StoreHealth{Reads: 500, Writes: 500, Errors: 11}}, "11 of 1000 calls"},
		{control.Health{Cassandra: control.StoreHealth{Reads: 99, ReadP99: 500}}, ""},
		{control.Health{Cassandra: control.StoreHealth{Reads: 100, ReadP99: 101}}, "101ms at p99"},
		{control.Health{MySQL: control.StoreHealth{Reads: 100, Errors: 100, ReadP99: 900}}, ""},
	} {
		if got := limits.breach(test.health); (got == "") != (test.want == "") || !strings.Contains(got, test.want) {
			t.Errorf("%+v: got %q, want %q", test.health, got, test.want)
		}
	}
}
