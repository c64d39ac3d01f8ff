package console

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

func TestNotAllIsWell(t *testing.T) {
	t.Parallel()
	s := standIns(t, "rollups: [{name: clicks, index: campaign}]")
	s.move(phase.At(phase.DualWrite))
	s.complete()
	s.move(reads(50))
	b := open(t, s.url())
	for _, c := range []struct{ script, want string }{
		{`if (body.status) body.status.trackers = []`, "No tracker holds a lease"},
		{`if (body.status) body.status.jobs = [{ job: "backfill", spans: 2, spans_done: 1, scanned: 5, workers: 0 }]`, "no worker is on it"},
		{`if (body.rules) body.rules = [{ name: "r", firing: 0, undelivered: 0, ignored: 1200 }]`, "The rule r is full, so it ignores 1,200 series"},
		{`if (body.rules) body.rules = [{ name: "r", firing: 0, undelivered: 0, held: "Kafka lags" }]`, "The rule r is overdue: Kafka lags"},
		{`if (body.rules) throw new Error()`, "The alerts could not be read"},
	} {
		b.overlay(c.script)
		b.sees(".hero", "1 thing needs attention", c.want)
	}
	b.overlay("")
	b.sees(".hero", "All is well")

	s.edit(func(state *phase.State) { state.Cassandra.Verified = time.Time{} })
	b.sees(".hero", "1 thing needs attention", "All reads go to MySQL until")
	s.edit(func(state *phase.State) { state.TablesWaived = true })
	b.sees(".hero", "2 things need attention", "By override")

	b.overlay(`if (body.samples) body.samples = [{ time: new Date(), written: 777, mysql: { reads: 0, writes: 0, errors: 0 }, cassandra: { reads: 8, writes: 2, errors: 4 } }]`)
	b.sees(".hero", "Cassandra failed", "of its calls in the last minute")
	b.sees(".tiles", "Events written 777")
	b.overlay(`if (body.samples) body.samples = []; if (body.status) body.time = new Date(Date.now() + 30_000)`)
	b.sees(".tiles", "Events written –")
}

func TestTimeLeftIsShownOnlyWhenItCanBeTold(t *testing.T) {
	t.Parallel()
	b := open(t, standIns(t, "").url())
	b.sees(".hero", "All is well")
	eval[bool](b, "(setTimeout = () => 0, true)") // so that the page sees each moment once, in order
	start := time.Now().Format(time.RFC3339)
	for _, c := range []struct{ second, scanned, more, want string }{
		{"0", "1000", "", ""},
		{"10", "2000", "", ""},
		{"30", "4000", "", "about 10 min left"},
		{"40", "5000", `servers: [{ server: "a", spans: 2, spans_done: 1, scanned, estimate: 64000 }, { server: "b", spans: 2, spans_done: 1, scanned: 9, estimate: 0 }]`, ""},
		{"50", "6000", `estimate: 5500`, ""},
		{"60", "7000", `servers: [{ server: "a", spans: 2, spans_done: 1, scanned, estimate: 37000 }, { server: "b", spans: 2, spans_done: 2, scanned: 9, estimate: 0 }]`, "about 5 min left"},
		{"70", "7001", `waiting: "paused"`, ""},
		{"80", "8000", "", ""},
		{"100", "12000", "", "about 4 min left"},
		{"110", "3000", "", ""}, // it began again
	} {
		b.overlay(`if (body.status) {
			const scanned = Number(%s);
			body.time = new Date(Date.parse(%s) + 1000 * %s);
			body.status.jobs = [{ job: "backfill", stage: "copy", spans: 4, spans_done: 1, workers: 1, scanned, estimate: 64000, ...{ `+c.more+` } }];
		}`, c.scanned, start, c.second)
		b.awaitTrue(`document.querySelector("#jobs")?.innerText.replaceAll(",", "").includes(%s)`, " "+c.scanned+" rows")
		if shown := b.text("#jobs"); !strings.Contains(shown, c.want) || strings.Contains(shown, "left") != (c.want != "") {
			t.Errorf("at second %s the page shows %q, want %q", c.second, shown, c.want)
		}
	}
}

func TestAStoreThatIsWrongOrLostNeedsAttention(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	stores, err := site.OpenStandIns(filepath.Join(dir, "old.db"), filepath.Join(dir, "new.db"))
	must(t, err)
	cassandra := &repotest.Faulty{Backend: stores.Sides[composite.New].(driver.Backend)}
	stores.Sides[composite.New] = cassandra
	s := newSite(t, load(t, usual), stores).initialise().serve()
	s.move(phase.At(phase.DualWrite))
	s.complete()
	b := open(t, s.url())
	b.sees(".hero", "All is well")

	s.edit(func(state *phase.State) { *state, _ = state.RecordMismatch([2]bool{composite.Old: true}) })
	b.sees(".hero", "1 thing needs attention", "MySQL was found to differ")
	s.complete()
	s.move(phase.At(phase.Cassandra))
	b.sees(".hero", "All is well")

	cassandra.Set(repotest.Down) // and nobody reads or writes
	b.sees(".hero", "1 thing needs attention", "Cassandra is failing")
	const failing = `crossfade_store_failing{store="cassandra"} 1`
	testenv.Await(t, failing, func() bool {
		_, metrics := s.expect(http.StatusOK, http.MethodGet, "/metrics", "", "")
		return strings.Contains(metrics, failing)
	})
}
