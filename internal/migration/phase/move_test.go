package phase_test

import (
	"fmt"
	"reflect"
	"testing"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
)

var (
	unknown    = phase.Evidence{}
	backfilled = phase.Evidence{Backfilled: origin}
	differing  = phase.Evidence{Backfilled: origin, Differs: true}
)

func TestGates(t *testing.T) {
	generation := fresh().Generation
	running, behind := phase.Facts{Reports: report("a", generation, site)}, phase.Facts{Reports: report("a", generation-1, site)}
	lacking := phase.Facts{Reports: report("a", generation, config(east))}
	broken := phase.Facts{Debt: 1, CassandraProblem: "down"}
	every := append([]phase.Gate{phase.GateTrackers, phase.GateRollout, phase.GateConfig, phase.GatePhase}, phase.Overridable...)
	to := func(rung phase.Rung, override ...phase.Gate) phase.Move {
		return phase.Move{To: phase.At(rung), Override: override}
	}
	for name, c := range map[string]struct {
		state phase.State
		move  phase.Move
		facts phase.Facts
		want  string
	}{
		"dual writes need no evidence":  {at(phase.MySQL), to(phase.DualWrite), broken, ""},
		"no Cassandra":                  {inUse(config(east)), to(phase.DualWrite, every...), running, "config: migrator init"},
		"a tracker lacks Cassandra":     {at(phase.MySQL), to(phase.DualWrite, every...), lacking, "rollout: restart those trackers with the current config"},
		"a tracker is behind":           {at(phase.DualWrite), to(phase.MySQL, every...), behind, "trackers: migrator status"},
		"a tracker is joining":          {at(phase.MySQL), to(phase.DualWrite), phase.Facts{Reports: report("a", 0, site)}, "trackers: migrator status"},
		"retired":                       {inUse(config(keyspace)), to(phase.AllReads, every...), running, "phase: migrator status"},
		"a far gate refuses it all":     {at(phase.MySQL), to(phase.Cassandra), running, "backfill, verify: migrator phase dual-write"},
		"not backfilled":                {at(phase.DualWrite, cassandraIs(unknown)), to(phase.SomeReads), running, "backfill, verify: migrator backfill"},
		"not verified":                  {at(phase.DualWrite, cassandraIs(backfilled)), to(phase.SomeReads), running, "verify: verifier run"},
		"differences":                   {at(phase.AllReads, cassandraIs(differing)), to(phase.Cassandra), running, "verify: verifier run --repair"},
		"debt":                          {at(phase.BothWrite), to(phase.SomeReads), phase.Facts{Debt: 1}, "debt: migrator backfill"},
		"Cassandra is down":             {at(phase.DualWrite), to(phase.BothWrite), broken, "cassandra, debt: bring Cassandra back"},
		"a higher percentage":           {at(phase.SomeReads, standing(reading(10))), phase.Move{To: reading(11)}, broken, "cassandra, debt: bring Cassandra back"},
		"a lower percentage":            {at(phase.SomeReads, standing(reading(10))), phase.Move{To: reading(9)}, broken, ""},
		"more trackers":                 {at(phase.SomeReads, standing(reading(10, "a"))), phase.Move{To: reading(9)}, broken, "cassandra, debt: bring Cassandra back"},
		"fewer trackers":                {at(phase.SomeReads, standing(reading(10, "a", "b"))), phase.Move{To: reading(10, "b")}, broken, ""},
		"an unknown tracker":            {at(phase.BothWrite), phase.Move{To: reading(10, "a", "b")}, running, "instances: migrator status"},
		"the way back asks nothing":     {at(phase.AllReads, cassandraIs(differing)), to(phase.MySQL), broken, ""},
		"the way back from cassandra":   {at(phase.Cassandra), to(phase.MySQL), running, "backfill, verify: migrator backfill --reverse"},
		"MySQL is not verified":         {at(phase.AllReads, mysqlIs(backfilled)), to(phase.MySQL), running, "verify: verifier run"},
		"an override opens only one":    {at(phase.BothWrite, cassandraIs(unknown)), to(phase.SomeReads, phase.GateBackfill), running, "verify: verifier run"},
		"every gate that can be waived": {at(phase.BothWrite, cassandraIs(unknown)), phase.Move{To: reading(5, "b"), Override: every}, broken, ""},
	} {
		t.Run(name, func(t *testing.T) {
			next, err := c.state.Step(c.move, c.facts, origin)
			if got := refused(t, err); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
			if unchanged := reflect.DeepEqual(next, c.state); unchanged != (err != nil) {
				t.Errorf("the state went from %+v to %+v", c.state, next)
			}
		})
	}
}

func TestPathTakesOneRungAtATime(t *testing.T) {
	path, err := at(phase.DualWrite).Path(phase.Move{To: phase.At(phase.Cassandra)}, phase.Facts{})
	if got := fmt.Sprint(path, err); got != "[cassandra-read 0% cassandra-read 100% cassandra-read with no fallback cassandra] <nil>" {
		t.Error(got)
	}
}

func TestStepChangesEvidence(t *testing.T) {
	for name, c := range map[string]struct {
		state            phase.State
		to               phase.Rung
		mysql, cassandra phase.Evidence
		epochs           int64
	}{
		"trackers skip Cassandra": {at(phase.DualWrite), phase.MySQL, complete, unknown, 1},
		"trackers skip MySQL":     {at(phase.AllReads), phase.Cassandra, unknown, complete, 1},
		"an unused override":      {at(phase.BothWrite), phase.SomeReads, complete, complete, 0},
		"Cassandra is waived":     {at(phase.BothWrite, cassandraIs(unknown)), phase.SomeReads, complete, phase.Evidence{Waived: true}, 0},
		"MySQL is waived":         {at(phase.AllReads, mysqlIs(unknown)), phase.SomeReads, phase.Evidence{Waived: true}, complete, 0},
	} {
		next, err := c.state.Step(phase.Move{To: phase.At(c.to), Override: phase.Overridable}, phase.Facts{}, origin)
		if err != nil || next.MySQL != c.mysql || next.Cassandra != c.cassandra || next.Epoch != c.state.Epoch+c.epochs || next.Generation != c.state.Generation+1 {
			t.Errorf("%s: %+v: %v", name, next, err)
		}
	}
}

func TestJobsStart(t *testing.T) {
	type start = func(phase.State, []phase.Report) (phase.FencingToken, error)
	backfill := func(target composite.Side) start {
		return func(s phase.State, reports []phase.Report) (phase.FencingToken, error) {
			return s.StartBackfill(target, reports)
		}
	}
	verify := phase.State.StartVerify
	for name, c := range map[string]struct {
		state phase.State
		start start
		want  string
	}{
		"backfill":                  {at(phase.DualWrite), backfill(composite.New), "MySQL to Cassandra"},
		"reverse backfill":          {at(phase.AllReads), backfill(composite.Old), "Cassandra to MySQL"},
		"backfill too early":        {at(phase.MySQL), backfill(composite.New), "phase: migrator phase dual-write"},
		"MySQL is not written":      {at(phase.Cassandra), backfill(composite.Old), "phase: migrator status"},
		"one store":                 {inUse(config(east)), backfill(composite.Old), "phase: migrator status"},
		"a tracker is behind":       {at(phase.DualWrite, func(s *phase.State) { s.Generation++ }), backfill(composite.New), "trackers: migrator status"},
		"verify":                    {at(phase.DualWrite), verify, "MySQL to Cassandra"},
		"verify on the way back":    {at(phase.AllReads, mysqlIs(backfilled)), verify, "Cassandra to MySQL"},
		"verify too early":          {at(phase.MySQL), verify, "phase: migrator phase dual-write"},
		"verify MySQL by itself":    {inUse(config(east)), verify, "MySQL to MySQL"},
		"verify Cassandra likewise": {at(phase.Cassandra), verify, "Cassandra to Cassandra"},
	} {
		token, err := c.start(c.state, report("a", fresh().Generation, site))
		got := refused(t, err)
		if err == nil {
			got = phase.StoreName(token.Source) + " to " + phase.StoreName(token.Target)
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestOnlyAVerificationBegunAfterTheBackfillCompletesAStore(t *testing.T) {
	for name, c := range map[string]struct {
		atStart, atEnd phase.Evidence
		right          bool
		want           phase.Evidence
	}{
		"after the backfill":     {backfilled, backfilled, true, complete},
		"during the backfill":    {unknown, backfilled, true, backfilled},
		"after a repair":         {differing, differing, true, complete},
		"a difference undoes it": {complete, complete, false, differing},
	} {
		token, _ := at(phase.DualWrite, cassandraIs(c.atStart)).StartVerify(nil)
		next, err := at(phase.DualWrite, cassandraIs(c.atEnd)).RecordVerdict(token, [2]bool{composite.New: !c.right}, origin)
		if err != nil || next.Cassandra != c.want {
			t.Errorf("%s: %+v: %v", name, next.Cassandra, err)
		}
	}
}
