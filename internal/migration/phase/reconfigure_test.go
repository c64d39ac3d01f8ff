package phase_test

import (
	"reflect"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
)

const day = 24 * time.Hour

var (
	west     = phase.Part{Kind: phase.Server, Name: "west"}
	clicks   = phase.Part{Kind: phase.Table, Name: "clicks"}
	campaign = phase.Part{Kind: phase.Index, Name: "campaign", Definition: "campaign_id"}
)

func having(part phase.Part, stage phase.Stage) func(*phase.State) {
	part.Stage = stage
	return func(s *phase.State) { s.Layout.Parts = append(s.Layout.Parts, part) }
}

func keeping(retention time.Duration) phase.Config {
	return phase.Config{Parts: site.Parts, Retention: retention}
}

func keeps(retention time.Duration) func(*phase.State) {
	return func(s *phase.State) { s.Layout.Retention = retention }
}

func retired(s *phase.State) { s.Retired = true }

func TestReconfigure(t *testing.T) {
	const putBack, unchanged, generation, newEpoch, voids = "config: put it back in the config", "unchanged", "new generation", "new epoch", "voids Cassandra"
	redefined := campaign
	redefined.Definition = "other"
	for name, c := range map[string]struct {
		state  phase.State
		config phase.Config
		blank  []phase.Part
		want   string
	}{
		"the same config":              {at(phase.SomeReads), site, nil, unchanged},
		"a new server":                 {at(phase.SomeReads), config(east, west, keyspace), []phase.Part{west}, newEpoch},
		"a server is dropped":          {at(phase.Cassandra), config(keyspace), nil, putBack},
		"an unused server is dropped":  {at(phase.SomeReads, having(west, phase.Announced)), site, nil, generation},
		"MySQL goes after retirement":  {at(phase.Cassandra, retired), config(keyspace), nil, unchanged},
		"a server is empty":            {at(phase.MySQL), site, []phase.Part{east}, "config: check its dsn, or restore it from a backup"},
		"Cassandra is added":           {inUse(config(east)), site, []phase.Part{keyspace}, newEpoch},
		"unused Cassandra is dropped":  {at(phase.MySQL), config(east), nil, generation},
		"Cassandra in use is dropped":  {at(phase.DualWrite), config(east), nil, putBack},
		"the keyspace is recreated":    {at(phase.SomeReads), site, []phase.Part{keyspace}, voids},
		"the only copy is empty":       {at(phase.Cassandra), site, []phase.Part{keyspace}, "config: check the cassandra section, or restore it from a backup"},
		"a new index":                  {at(phase.Cassandra, retired), config(keyspace, campaign), nil, newEpoch},
		"an index is dropped":          {at(phase.SomeReads, having(campaign, phase.Ready)), site, nil, generation},
		"a dropped index returns":      {at(phase.SomeReads, having(campaign, phase.Dropped)), config(east, keyspace, campaign), nil, newEpoch},
		"an index is redefined":        {at(phase.MySQL, having(campaign, phase.Dropped)), config(east, keyspace, redefined), nil, "config: give the changed index a new name"},
		"a new table":                  {at(phase.SomeReads), config(east, keyspace, clicks), nil, voids},
		"a table is dropped":           {at(phase.SomeReads, having(clicks, phase.Ready)), site, nil, voids},
		"a new table with no fallback": {at(phase.AllReads), config(east, keyspace, clicks), nil, "config: migrator phase cassandra-read --percent 100"},
		"a new table in cassandra":     {at(phase.Cassandra), config(east, keyspace, clicks), nil, "config: migrator backfill --reverse"},
		"retention is turned on":       {at(phase.SomeReads), keeping(day), nil, newEpoch},
		"retention is longer":          {at(phase.SomeReads, keeps(day)), keeping(2 * day), nil, voids},
		"retention is turned off":      {at(phase.SomeReads, keeps(day)), site, nil, voids},
		"longer, in cassandra":         {at(phase.Cassandra, keeps(day)), site, nil, newEpoch},
	} {
		t.Run(name, func(t *testing.T) {
			next, changes, err := c.state.Reconfigure(c.config, c.blank, origin)
			var got string
			switch {
			case reflect.DeepEqual(next, c.state):
				got = refused(t, err)
				if err == nil {
					got = unchanged
				}
			case err != nil || len(changes) == 0 || next.Generation == c.state.Generation:
				t.Fatalf("the state became %+v with %q: %v", next, changes, err)
			case next.Epoch == c.state.Epoch:
				got = generation
			case next.Cassandra == c.state.Cassandra:
				got = newEpoch
			case next.Cassandra == unknown:
				got = voids
			}
			if got != c.want {
				t.Fatalf("got %q, want %q", got, c.want)
			}
			if _, again, _ := next.Reconfigure(c.config, nil, origin); err == nil && (len(again) > 0 || next.AdmitsAtStart(c.config) != nil) {
				t.Errorf("the config is not recorded: %q, %v", again, next.AdmitsAtStart(c.config))
			}
		})
	}
}

func TestAdmitsAtStart(t *testing.T) {
	const putBack, record = "config: put it back in the config", "config: migrator init"
	shortened, _, _ := at(phase.MySQL, keeps(2*day)).Reconfigure(keeping(day), nil, origin)
	for name, c := range map[string]struct {
		state  phase.State
		config phase.Config
		want   string
	}{
		"an unrecorded part":           {fresh(), config(east, west, keyspace), record},
		"it lacks an announced part":   {at(phase.MySQL, having(west, phase.Announced)), site, ""},
		"it lacks a required part":     {at(phase.MySQL, having(west, phase.Required)), site, putBack},
		"it has a dropped part":        {at(phase.MySQL, having(campaign, phase.Dropped)), config(east, campaign), ""},
		"it lacks Cassandra in use":    {at(phase.DualWrite), config(east), putBack},
		"it lacks MySQL too early":     {at(phase.Cassandra), config(keyspace), putBack},
		"it lacks MySQL once retired":  {at(phase.Cassandra, retired), config(keyspace), ""},
		"retention was left out":       {at(phase.MySQL, keeps(day)), site, record},
		"the retention from before":    {shortened, keeping(2 * day), ""},
		"a retention that was neither": {shortened, keeping(3 * day), record},
	} {
		if got := refused(t, c.state.AdmitsAtStart(c.config)); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAdvance(t *testing.T) {
	generation, all := fresh().Generation, config(east, keyspace, west, campaign)
	for name, c := range map[string]struct {
		part     phase.Part
		reports  []phase.Report
		from, to phase.Stage
	}{
		"a tracker lacks it":           {west, report("a", generation, site), phase.Announced, phase.Announced},
		"every tracker has it":         {west, report("a", generation, all), phase.Announced, phase.Required},
		"a tracker is behind":          {west, report("a", generation-1, all), phase.Required, phase.Required},
		"every tracker has followed":   {west, report("a", generation, all), phase.Required, phase.Ready},
		"an index waits for its build": {campaign, report("a", generation, all), phase.Required, phase.Required},
	} {
		state := at(phase.DualWrite, having(c.part, c.from))
		next, done := state.Advance(c.reports)
		if moved := c.from != c.to; next.Layout.Parts[2].Stage != c.to || (next.Generation > generation) != moved || (len(done) > 0) != moved {
			t.Errorf("%s: %+v, %q", name, next, done)
		}
		if state.Layout.Parts[2].Stage != c.from {
			t.Errorf("%s: Advance changed the state that it was given", name)
		}
	}
}

func TestNoJobStartsDuringARollout(t *testing.T) {
	state := at(phase.DualWrite, having(campaign, phase.Announced))
	if _, err := state.StartIndexing(report("a", state.Generation, site)); refused(t, err) != "rollout: restart those trackers with the current config" {
		t.Errorf("a tracker lacks the index: %v", err)
	}
	if _, err := state.StartIndexing(nil); refused(t, err) != "trackers: migrator status" {
		t.Errorf("a tracker could still join without the index: %v", err)
	}
}
