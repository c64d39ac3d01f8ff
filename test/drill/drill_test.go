//go:build linux

// Package drill injects seeded faults into a site on private servers while it migrates there and back under traffic.
//
// By default it is short, and asserts safety and eventual recovery. `make drill` runs it with -full.
package drill

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

var (
	full  = flag.Bool("full", false, "use three Cassandra nodes, three Kafka brokers, a rollup and every kind of fault, and limit the time to recover")
	seed  = flag.Uint64("seed", 1, "decides the faults, their order and their lengths; 0 picks one")
	count = flag.Int("faults", 12, "how many faults to inject")
	only  = flag.String("only", "", "inject only the kinds that this regular expression matches")
)

const recoveryLimit = 10 * time.Second

func TestMain(m *testing.M) { rig.Main(m) }

func TestDrill(t *testing.T) {
	for *seed == 0 {
		*seed = uint64(rand.Uint32())
	}
	wanted, err := regexp.Compile(*only)
	must(t, err)
	chosen := slices.DeleteFunc(kinds(), func(k kind) bool { return (k.costly && !*full) || !wanted.MatchString(k.name) })
	if len(chosen) == 0 {
		t.Fatalf("no kind of fault matches %q", *only)
	}
	fmt.Printf("seed %d, %d faults\n", *seed, *count)
	score := &scoreboard{TB: t}
	t.Cleanup(score.print)
	d := startDrill(score)

	number := 0
	for i, faults := range plan(rand.New(rand.NewPCG(*seed, 0)), chosen, *count) {
		stage := ladder[i]
		score.begin(betweenFaults)
		d.enter(stage)
		for _, f := range faults {
			d.returnTo(stage)
			score.begin(f.name)
			took := d.suffer(f)
			score.recovered(took)
			number++
			fmt.Printf("%s %3d  %-22s %-28s for %.1f s, recovered in %.1f s\n",
				time.Now().UTC().Format(time.TimeOnly), number, stage.name, f.name, f.lasts.Seconds(), took.Seconds())
		}
	}
	score.begin(betweenFaults)
	d.shop.Stop()
	d.StopProducing()
	d.auditErasures()
	if *full {
		d.AuditRollup()
		d.shop.AuditRollup(d.Trackers()[0])
		fmt.Println("the rollup agrees with both ledgers")
	}
	d.shop.Audit(d.Trackers()[0], "mysql")
	d.Finish()
	for _, row := range score.rows {
		if worst := row.worst(); *full && worst > recoveryLimit {
			t.Errorf("%s: recovery took %s, over the limit of %s", row.name, worst.Round(time.Millisecond), recoveryLimit)
		}
	}
}

// suffer injects a fault, and returns the time from its end until the site has recovered.
func (d *drill) suffer(f fault) time.Duration {
	if f.meetsErasure && f.victim < victims/2 {
		d.pending = d.erase()
	}
	end := f.inject(d, f)
	if f.meetsErasure && d.pending == nil {
		d.pending = d.erase()
	}
	time.Sleep(f.lasts)
	end()
	ended := time.Now()
	d.awaitRecovery()
	if f.ofFollower && !f.leavesGap {
		d.auditShop("")
	}
	took := time.Since(ended)
	if d.pending != nil {
		d.conclude(d.pending)
		d.pending = nil
	}
	if f.ofFollower && !f.leavesGap {
		d.returnTo(f.stage)
		d.auditShop("cassandra")
		d.expectNoGap()
	}
	if f.tidy != nil {
		f.tidy(d, f)
		d.awaitRecovery()
	}
	return took
}

var must = testenv.Must
