//go:build linux

package drill

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

// Only a few users are erased, again and again, so that the others keep a history to lose.
const firstErasable, erasable = 24, 6

// suppressible are the shop's buyers whom every fourth erasure takes, until none is left.
var suppressible = []string{rig.Buyer(7), rig.Buyer(8), rig.Buyer(9)}

func erasableUsers() (users []string) {
	for n := range erasable {
		users = append(users, rig.User(firstErasable+n))
	}
	return users
}

// erasure is one request, which may take several commands.
type erasure struct {
	user     string
	suppress bool
	answered func()
	earlier  int // receipts
	command  *rig.Process
}

// erasureKinds strike an erasure itself. Other faults merely meet one.
func erasureKinds() []kind {
	frozenBackfill := workerKind("erasure in a frozen backfill", func(s stage) string { return s.backfill }, syscall.SIGSTOP)
	freeze := frozenBackfill.inject
	// The worker wakes with rows that it read before the erasure.
	frozenBackfill.inject = func(d *drill, f fault) func() {
		thaw := freeze(d, f)
		d.conclude(d.erase())
		return func() {
			thaw()
			time.Sleep(time.Second)
		}
	}
	kinds := []kind{
		frozenBackfill,
		{name: "erasure: command killed", weight: 8, inject: killErasingCommand},
		{name: "erasure: tracker killed", weight: 8, inject: killErasingTracker},
		{name: "erasure: clock jumps forward", weight: 2, costly: true, inject: eraseByWrongClock(5 * year)},
		{name: "erasure: clock jumps back", weight: 2, costly: true, inject: eraseByWrongClock(-5 * year)},
	}
	for i := range kinds {
		kinds[i].erases = true
	}
	return kinds
}

// killErasingCommand strikes as soon as the request is stored. The trackers have to finish it.
func killErasingCommand(d *drill, f fault) func() {
	tracker := d.victim(f)
	tracker.Freeze() // so that the command has a lease to wait for, and cannot end first
	e := d.erase()
	testenv.Await(d.T, "the request to be stored", func() bool { return len(d.Erasures()) > e.earlier })
	if !e.command.Ended() {
		e.command.Kill()
	}
	tracker.Thaw()
	d.pending = e
	return func() {}
}

// killErasingTracker strikes once a tracker has answered a request, or for every other victim while it works on that.
func killErasingTracker(d *drill, f fault) func() {
	tracker, e := d.victim(f), d.newErasure()
	done := make(chan struct{})
	go func() {
		defer close(done)
		d.requestOf(tracker, e)
	}()
	if f.victim < victims/2 {
		<-done
	} else {
		time.Sleep(f.lasts / 10)
	}
	tracker.Kill()
	<-done
	d.pending = e
	return func() { d.startTracker(tracker.Name) }
}

func eraseByWrongClock(by time.Duration) injector {
	return func(d *drill, f fault) func() {
		end := jumpClock(by)(d, f)
		d.pending = d.newErasure()
		d.requestOf(d.victim(f), d.pending)
		return end
	}
}

func (d *drill) requestOf(tracker *rig.Tracker, e *erasure) {
	switch response := tracker.Erase(e.user, e.suppress); response.Code {
	case http.StatusAccepted:
		e.answered()
	case 0, http.StatusServiceUnavailable, http.StatusConflict: // the last is for a wrong clock
	default:
		d.T.Errorf("tracker %s answered an erasure with %s", tracker.Name, response)
	}
}

func (d *drill) newErasure() *erasure {
	e := &erasure{earlier: d.receipts}
	if d.asked++; d.asked%4 == 0 && len(d.suppressed) < len(suppressible) {
		e.user, e.suppress = suppressible[len(d.suppressed)], true
		e.answered = d.shop.Suppress(e.user)
		d.suppressed = append(d.suppressed, e.user)
	} else {
		e.user = erasableUsers()[d.asked%erasable]
		e.answered = d.Ledger.Erase(e.user)
	}
	return e
}

// erase starts the next erasure.
func (d *drill) erase() *erasure {
	e := d.newErasure()
	d.request(e)
	return e
}

// request starts the command. The ledger learns of its answer at once, even in the middle of a fault.
func (d *drill) request(e *erasure) {
	command := d.Start(fmt.Sprintf("tracker erase '%s' --suppress=%t --ignore-missing --wait 0 --json", e.user, e.suppress))
	e.command = command
	go func() {
		<-command.Done()
		var receipt rig.Receipt
		if json.NewDecoder(strings.NewReader(command.Wait().Stdout)).Decode(&receipt) == nil && slices.Contains([]string{"hidden", "removed", "done"}, receipt.Stage) {
			e.answered()
		}
	}()
}

// conclude waits until an erasure is removed everywhere. It asks again only if a fault kept the request from being stored.
func (d *drill) conclude(e *erasure) {
	if e.command != nil {
		e.command.Wait()
	}
	d.awaitErasures("removed", "done")
	if d.receipts == e.earlier {
		d.repeated++
		d.request(e)
		e.command.Wait().Exits(0)
		d.awaitErasures("removed", "done")
	}
	e.answered()
	if e.suppress {
		for _, tracker := range d.Trackers() {
			if page := tracker.Page(rig.History(e.user), 1, ""); len(page.Events) > 0 {
				d.T.Fatalf("tracker %s answered with\nresurrected: %+v was erased", tracker.Name, page.Events[0])
			}
		}
	}
}

func (d *drill) awaitErasures(stages ...string) {
	testenv.AwaitNoError(d.T, func() error {
		receipts := d.Erasures()
		d.receipts = len(receipts)
		if i := slices.IndexFunc(receipts, func(r rig.Receipt) bool { return !slices.Contains(stages, r.Stage) }); i >= 0 {
			return fmt.Errorf("an erasure is not %v: %s", stages, d.Try("tracker erasures show "+receipts[i].ID).Stdout)
		}
		return nil
	})
}

// auditErasures leaves it to the trackers to finish, and then searches every row of ours.
func (d *drill) auditErasures() {
	d.awaitErasures("done")
	dump := d.Dump(func(table string) bool {
		return strings.HasPrefix(table, "orders_") || strings.HasPrefix(table, "archive_")
	})
	gone, err := d.Ledger.JudgeStored(dump)
	if err != nil {
		d.T.Fatalf("a dump has %v", err)
	}
	buyers := dump.Find(regexp.MustCompile(strings.TrimSuffix(rig.Buyer(0), "0") + `\d`))
	if buyers[rig.Buyer(0)] == nil {
		d.T.Fatalf("a dump has only the buyers %v", slices.Sorted(maps.Keys(buyers)))
	}
	for _, buyer := range d.suppressed {
		if buyers[buyer] != nil {
			d.T.Fatalf("a dump has in %v:\nresurrected: %s was erased", buyers[buyer], buyer)
		}
	}
	fmt.Printf("%d erasures are done, of which %d had to be asked for again; no row has any of their %d events and %d buyers\n",
		d.asked, d.repeated, gone, len(d.suppressed))
}
