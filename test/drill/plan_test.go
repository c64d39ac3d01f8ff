//go:build linux

package drill

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

// stage is a stop on the way up the ladder and back.
type stage struct {
	name string
	// phase and percent are what status shows there, and move is the argument of `migrator phase` that leads there.
	phase   string
	percent int
	move    string
	// prepare earns the right to move there.
	prepare func(*drill)
	// arrive, if set, is what the shop does there first.
	arrive func(*drill)
	// backfill and verify are the jobs that can run there.
	backfill, verify string
}

const (
	backfill = "migrator backfill --again"
	verify   = "verifier run"
)

var ladder = []stage{
	{name: "mysql", phase: "mysql", move: "mysql"},
	{name: "dual-write", phase: "dual-write", move: "dual-write", backfill: backfill,
		arrive: func(d *drill) { d.awaitFollowers(); d.shop.Purge(true); d.shop.StartMonth() }},
	{name: "cassandra-read 50%", phase: "cassandra-read", percent: 50, move: "cassandra-read --percent 50", verify: verify,
		prepare: func(d *drill) { d.complete("") }},
	{name: "cassandra-read 100%", phase: "cassandra-read", percent: 100, move: "cassandra-read --percent 100", verify: verify,
		arrive: func(d *drill) { d.shop.ArchiveMonth() }},
	{name: "cassandra", phase: "cassandra", percent: 100, move: "cassandra", prepare: (*drill).verifyAgain,
		arrive: func(d *drill) { d.shop.Alter(); d.auditAllBuyers("cassandra") }},
	{name: "leaving cassandra", backfill: backfill + " --reverse", prepare: func(d *drill) { d.auditAllBuyers("cassandra"); d.Backfill("--reverse") }},
	{name: "cassandra-read, back", phase: "cassandra-read", percent: 50, move: "cassandra-read --percent 50", verify: verify,
		prepare: func(d *drill) { d.complete("--reverse") }},
	{name: "dual-write, back", phase: "dual-write", move: "dual-write", verify: verify},
	{name: "mysql, back", phase: "mysql", move: "mysql", prepare: (*drill).verifyAgain},
}

func (d *drill) enter(s stage) {
	if s.prepare != nil {
		s.prepare(d)
	}
	d.returnTo(s)
	if s.arrive != nil {
		s.arrive(d)
	}
	d.auditShop("")
	if *full {
		d.Audit()
	}
}

// returnTo moves to a stage, which the trackers leave by themselves when Cassandra fails them. It waits out any debt.
// A read may have met half a write, which costs a store its completeness until the next verification.
func (d *drill) returnTo(s stage) {
	if s.move == "" {
		return
	}
	if status := d.Status(); status.Phase == s.phase && status.Percent == s.percent {
		if s.phase == "cassandra-read" && status.Cassandra.Verified.IsZero() {
			d.restoreCompleteness() // or the faults would meet no reads from Cassandra
		}
		return
	}
	testenv.Await(d.T, "the move to "+s.name, func() bool {
		result := d.Try("migrator phase --json " + s.move)
		if result.Code != 1 {
			result.Exits(0)
			return true
		}
		switch blockers := rig.Object[rig.Failure](result).Blockers; {
		case slices.ContainsFunc(blockers, passes):
		case blockers.Include("verify"):
			d.restoreCompleteness()
		case blockers.Include("tables"): // the followers must catch up by themselves
			d.expectNoGap()
		default:
			result.Exits(0)
		}
		return false
	})
}

// restoreCompleteness repairs nothing: Kafka's redelivery must have finished every write.
func (d *drill) restoreCompleteness() {
	fmt.Println("a store has lost its completeness, so the verifier runs")
	d.verify()
}

func passes(b rig.Blocker) bool { return b.Gate == "debt" || b.Gate == "cassandra" }

// complete finishes what the killed workers left of a backfill, in a race with an erasure.
func (d *drill) complete(flags string) {
	e := d.erase()
	d.Run("migrator backfill " + flags)
	d.conclude(e)
	d.verify()
}

func (d *drill) verify() {
	d.Settle()
	d.AwaitStatus("the debt to be paid", func(s rig.Status) bool { return s.Debt == 0 })
	d.Verify()
}

// verifyAgain compares the stores before one of them is left behind. No gate asks for that, so the short drill does not.
func (d *drill) verifyAgain() {
	if *full {
		d.verify()
	}
}

// fault is one occurrence of a kind.
type fault struct {
	kind
	stage  stage
	lasts  time.Duration
	victim int // picks among trackers or nodes
	// meetsErasure has an erasure begin just before it, or for every other victim just after.
	meetsErasure bool
}

const victims = 6

// plan returns the faults of each stage. Every kind occurs once before any is drawn by its weight.
func plan(random *rand.Rand, kinds []kind, count int) [][]fault {
	deck := slices.Clone(kinds)
	random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	var weighted []kind
	for _, k := range kinds {
		weighted = append(weighted, slices.Repeat([]kind{k}, k.weight)...)
	}
	if len(weighted) == 0 { // ONLY may pick just kinds that have no weight
		weighted = kinds
	}
	for len(deck) < count {
		deck = append(deck, weighted[random.IntN(len(weighted))])
	}

	stages := make([][]fault, len(ladder))
	for _, k := range deck[:count] {
		emptiest := -1
		for _, i := range random.Perm(len(ladder)) {
			if (k.fits == nil || k.fits(ladder[i])) && (emptiest < 0 || len(stages[i]) < len(stages[emptiest])) {
				emptiest = i
			}
		}
		lasts := 500*time.Millisecond + time.Duration(random.Int64N(int64(time.Second)))
		if random.IntN(7) == 0 { // longer than a lease, and at times than a Kafka session
			lasts = 4500*time.Millisecond + time.Duration(random.Int64N(int64(4*time.Second)))
		}
		stages[emptiest] = append(stages[emptiest], fault{kind: k, stage: ladder[emptiest], lasts: lasts, victim: random.IntN(victims)})
	}
	number := 0
	for _, faults := range stages {
		random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
		for i := range faults {
			number++
			faults[i].meetsErasure = number%3 == 0 && !faults[i].erases
		}
	}
	return stages
}

func TestPlanCoversEveryKindAndStage(t *testing.T) {
	seen, total := map[string]bool{}, 0
	for i, faults := range plan(rand.New(rand.NewPCG(1, 0)), kinds(), 200) {
		total += len(faults)
		if len(faults) < 15 {
			t.Errorf("%s has only %d faults", ladder[i].name, len(faults))
		}
		if !slices.ContainsFunc(faults, func(f fault) bool { return f.meetsErasure }) {
			t.Errorf("no fault meets an erasure in %s", ladder[i].name)
		}
		for _, f := range faults {
			seen[f.name] = true
		}
	}
	if total != 200 || len(seen) != len(kinds()) {
		t.Errorf("the plan has %d faults of %d kinds, want 200 of %d", total, len(seen), len(kinds()))
	}
}
