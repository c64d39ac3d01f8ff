//go:build linux

package changing

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/test/rig"
)

// play is one run of the property test.
type play struct {
	inProcess
	random   *rand.Rand
	follower *process
}

// Each round freezes a worker between a read and a write, and lets changes overtake it. After each, Cassandra must equal
// the ledger, and only the round that changes a row behind the log's back may repair.
func TestInterleavings(t *testing.T) {
	t.Parallel()
	t.Log("seed", *seed)
	config := rig.SharedStores(t)
	shop := rig.NewShop(t, &config, *seed, 12)
	commands := rig.NewSite(t, config)
	commands.Run("migrator init")
	commands.Run("migrator phase dual-write")
	p := &play{inProcess: openInProcess(t, config, shop), random: rand.New(rand.NewPCG(*seed, 2))}
	p.startFollower()
	must(t, p.Worker().AwaitFollowers(t.Context()))
	shop.Purge(true)

	deck := slices.Repeat([]func(){p.backfill, p.lateFollower, p.verifySound, p.verifyDamaged, p.alter}, *rounds)
	p.random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	for _, round := range slices.Insert(deck, 0, p.firstBackfill) {
		round()
		must(t, p.differences())
		p.expectKept()
	}
}

func (p *play) startFollower() {
	p.follower = p.start(true, 0, func(ctx context.Context, w *reconcile.Worker, self *process) error {
		var tasks []periodic.Task
		for _, follower := range w.Followers() {
			follower.Table = freezingTable{follower.Table, self}
			tasks = append(tasks, follower.Task(nil))
		}
		periodic.Run(ctx, tasks...)
		return nil
	})
}

// freezeFollower holds a write of the follower, and starts its successor.
func (p *play) freezeFollower() (frozen *process) {
	frozen = p.follower
	frozen.steps.Store(1)
	testenv.Await(p.t, "the follower to write", func() bool {
		p.shop.Change(5)
		return isClosed(frozen.frozen)
	})
	for _, expire := range frozen.leases.Range {
		must(p.t, expire.(func(context.Context) error)(p.t.Context()))
	}
	p.startFollower()
	return frozen
}

// end thaws a frozen process or kills it, and reports whether it goes on.
func (p *play) end(frozen *process) (goesOn bool) {
	switch p.random.IntN(4) {
	case 0:
		p.t.Log("  it is killed, and its write is lost")
		frozen.losesWrites.Store(true)
	case 1:
		p.t.Log("  it is killed, and its write arrives")
	default:
		p.t.Log("  it wakes")
		frozen.thaw()
		return true
	}
	frozen.kill()
	return false
}

// overtake makes changes, and mostly sees them applied.
func (p *play) overtake(applied bool) {
	p.shop.Change(10 + p.random.IntN(10))
	if p.random.IntN(3) == 0 {
		p.t.Log("  the follower is killed")
		p.follower.kill()
		p.shop.Change(3)
		p.startFollower()
	}
	if applied {
		must(p.t, p.Worker().AwaitFollowers(p.t.Context()))
	}
}

// job runs work to its end, through a freeze after at most so many steps, and perhaps a kill.
func (p *play) job(name string, steps int, work func(context.Context, *reconcile.Worker) error) {
	p.t.Helper()
	step, parallel := 1+p.random.IntN(steps), 1+p.random.IntN(4)
	p.t.Logf("%s with %d workers freezes at step %d", name, parallel, step)
	job := p.start(false, step, func(ctx context.Context, w *reconcile.Worker, _ *process) error {
		w.Parallel = parallel
		return work(ctx, w)
	})
	testenv.Await(p.t, name+" to freeze or end", func() bool { return isClosed(job.frozen) || isClosed(job.done) })
	p.overtake(p.random.IntN(4) > 0)
	if !p.end(job) {
		p.shop.Change(3)
		must(p.t, work(p.t.Context(), p.Worker()))
		return
	}
	testenv.Await(p.t, name+" to end", func() bool { return isClosed(job.done) })
	must(p.t, job.err)
}

// firstBackfill runs while the follower is behind, with rows that were purged before the scan could meet them.
func (p *play) firstBackfill() {
	frozen := p.follower
	frozen.steps.Store(1)
	p.shop.Change(60)
	wake := time.AfterFunc(2*time.Second, frozen.thaw) // if the backfill waits for it
	defer wake.Stop()
	_, err := p.Worker().Backfill(p.t.Context(), composite.New, false)
	must(p.t, err)
	frozen.kill()
	p.startFollower()
}

func (p *play) backfill() {
	p.job("a backfill", 4, func(ctx context.Context, w *reconcile.Worker) error {
		_, err := w.Backfill(ctx, composite.New, true)
		return err
	})
}

// alter changes rows while their copies are still those from before the ALTER.
func (p *play) alter() {
	p.shop.StartMonth()
	p.shop.Change(30)
	p.shop.Alter()
	p.shop.Change(30)
	must(p.t, p.Worker().AwaitFollowers(p.t.Context()))
	p.job("the copy of an altered table", 2, func(ctx context.Context, w *reconcile.Worker) error {
		_, err := w.CopyAlone(ctx)
		return err
	})
}

func (p *play) lateFollower() {
	p.t.Log("the follower freezes")
	frozen := p.freezeFollower()
	p.overtake(true)
	before, err := p.Worker().LogProgress(p.t.Context())
	must(p.t, err)
	if p.end(frozen) {
		time.Sleep(time.Duration(p.random.IntN(200)) * time.Millisecond) // so that it is killed at various points
		frozen.kill()
	}
	for _, follower := range p.Worker().Followers() {
		now, err := follower.Progress(p.t.Context())
		must(p.t, err)
		if was := before[follower.Server()].Offset; !follower.Reached(now.Offset, was) {
			p.t.Fatalf("the position has gone back from %s to %s", was, now.Offset)
		}
	}
}

func (p *play) verify(repair bool) (verdict reconcile.Verdict) {
	p.t.Helper()
	p.job(fmt.Sprint("a verification with repair=", repair), 12, func(ctx context.Context, w *reconcile.Worker) (err error) {
		verdict, err = w.Verify(ctx, reconcile.VerifyOptions{Repair: repair})
		return err
	})
	p.t.Logf("  %s", verdict)
	return verdict
}

func (p *play) verifySound() {
	if verdict := p.verify(false); verdict.Verdict != reconcile.Equal {
		p.t.Fatal("every change was followed, yet the verifier found a difference")
	}
}

func (p *play) verifyDamaged() {
	p.t.Log("a row changes behind the log's back")
	defer p.shop.Rest(p.shop.ChangeUnlogged())() // or later changes would mostly mend the copy
	if p.differences() == nil {
		p.t.Fatal("the ledger does not show the change")
	}
	if p.verify(false).Verdict == reconcile.Equal {
		must(p.t, p.differences())
	}
	if p.verify(true).Verdict != reconcile.Equal {
		p.t.Fatal("the repair has left a difference")
	}
}

// expectKept fails unless the last state of every deleted order is kept.
func (p *play) expectKept() {
	p.t.Helper()
	kept := map[rig.Event]bool{}
	must(p.t, p.Worker().Kept.Each(p.t.Context(), math.MinInt64, func(copies []vanished.Copy) error {
		for _, c := range copies {
			kept[p.eventOf(&c.Row)] = true
		}
		return nil
	}))
	for _, order := range p.shop.Deleted() {
		if !kept[order] {
			p.t.Fatalf("deleted, and not kept: %+v", order)
		}
	}
}
