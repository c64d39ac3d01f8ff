package phase_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
)

var (
	east     = phase.Part{Kind: phase.Server, Name: "east"}
	keyspace = phase.Part{Kind: phase.Keyspace, Name: "tracking"}
	site     = config(east, keyspace)
	complete = phase.Evidence{Backfilled: origin, Verified: origin}
)

func config(parts ...phase.Part) phase.Config { return phase.Config{Parts: parts} }

// inUse returns a new site whose parts have all been taken into use.
func inUse(c phase.Config) phase.State {
	state, _ := phase.NewState("site", c, origin).Advance(nil)
	state, _ = state.Advance(nil)
	state.Revision = 1
	return state
}

func fresh() phase.State { return inUse(site) }

// at returns a site that has come up the ladder to a rung, with all the evidence that it can have there.
func at(rung phase.Rung, changes ...func(*phase.State)) phase.State {
	state := fresh()
	state.Position = phase.At(rung)
	if rung > phase.MySQL {
		state.Cassandra = complete
	}
	if rung == phase.Cassandra {
		state.MySQL = phase.Evidence{}
	}
	for _, change := range changes {
		change(&state)
	}
	return state
}

func cassandraIs(e phase.Evidence) func(*phase.State) {
	return func(s *phase.State) { s.Cassandra = e }
}

func mysqlIs(e phase.Evidence) func(*phase.State) { return func(s *phase.State) { s.MySQL = e } }

func reading(percent int, instances ...string) phase.Position {
	return phase.Position{Rung: phase.SomeReads, Percent: percent, Instances: instances}
}

func standing(p phase.Position) func(*phase.State) { return func(s *phase.State) { s.Position = p } }

func report(instance string, generation int64, c phase.Config) []phase.Report {
	return []phase.Report{{Instance: instance, Generation: generation, Parts: c.Keys()}}
}

// refused returns the shut gates and the next command, or "" for no error.
func refused(t *testing.T, err error) string {
	t.Helper()
	if err == nil {
		return ""
	}
	var refusal *phase.Refusal
	if !errors.As(err, &refusal) {
		t.Fatalf("not a refusal: %v", err)
	}
	var gates []string
	for _, blocker := range refusal.Blockers {
		gates = append(gates, string(blocker.Gate))
	}
	_, next, _ := strings.Cut(err.Error(), "\nnext: ")
	return strings.Join(gates, ", ") + ": " + next
}

func TestParse(t *testing.T) {
	for _, c := range []struct {
		name      string
		percent   *int
		instances []string
		want      string // the rung, the position and its command, or else the start of the error
	}{
		{"mysql", nil, nil, "0 mysql: migrator phase mysql"},
		{"dual-write", nil, nil, "1 dual-write: migrator phase dual-write"},
		{"cassandra-read", new(0), nil, "2 cassandra-read 0%: migrator phase cassandra-read --percent 0"},
		{"cassandra-read", new(1), nil, "3 cassandra-read 1%: migrator phase cassandra-read --percent 1"},
		{"cassandra-read", nil, nil, "3 cassandra-read 100%: migrator phase cassandra-read --percent 100"},
		{"cassandra-read", nil, []string{"b", "a", "b"}, "3 cassandra-read 100% on a, b: migrator phase cassandra-read --percent 100 --instances a,b"},
		{"cassandra", nil, nil, "5 cassandra: migrator phase cassandra"},
		{"Cassandra", nil, nil, `there is no phase "Cassandra": the phases are mysql, dual-write, cassandra-read, cassandra`},
		{"cassandra-read", new(101), nil, "--percent is 101"},
		{"cassandra-read", new(-1), nil, "--percent is -1"},
		{"mysql", new(0), nil, "--percent and --instances belong to cassandra-read"},
		{"cassandra", nil, []string{"a"}, "--percent and --instances belong to cassandra-read"},
	} {
		position, err := phase.Parse(c.name, c.percent, c.instances)
		got := fmt.Sprintf("%d %s: %s", position.Rung, position, position.Command())
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestPlan(t *testing.T) {
	type plan = composite.Plan
	for name, c := range map[string]struct {
		state phase.State
		want  plan
	}{
		"mysql":               {at(phase.MySQL), plan{WriteOld: true}},
		"before the backfill": {at(phase.DualWrite, cassandraIs(phase.Evidence{})), plan{WriteOld: true, WriteNew: true, Owe: true}},
		"after the backfill":  {at(phase.DualWrite), plan{WriteOld: true, WriteNew: true, Owe: true, Shadow: true}},
		"no reads":            {at(phase.BothWrite), plan{WriteOld: true, WriteNew: true, Shadow: true}},
		"a named tracker":     {at(phase.SomeReads, standing(reading(10, "a"))), plan{WriteOld: true, WriteNew: true, ReadPercent: 10, Fallback: true, Shadow: true}},
		"another tracker":     {at(phase.SomeReads, standing(reading(10, "b"))), plan{WriteOld: true, WriteNew: true, Fallback: true, Shadow: true}},
		"evidence was lost":   {at(phase.SomeReads, cassandraIs(phase.Evidence{})), plan{WriteOld: true, WriteNew: true, Fallback: true}},
		"evidence was waived": {at(phase.SomeReads, cassandraIs(phase.Evidence{Waived: true})), plan{WriteOld: true, WriteNew: true, ReadPercent: 100, Fallback: true}},
		"on the way back":     {at(phase.AllReads, mysqlIs(phase.Evidence{})), plan{WriteOld: true, WriteNew: true, ReadPercent: 100}},
		"cassandra":           {at(phase.Cassandra), plan{WriteNew: true, ReadPercent: 100}},
	} {
		if got := c.state.Plan("a"); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
