package console

import (
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
)

func (b *tab) confirmMove(to string) {
	b.t.Helper()
	b.sees("dialog", "Move to "+to+"?", "every gate is open")
	b.click("#confirm")
	b.sees("dialog", "Moved to "+to)
	b.press(kb.Escape)
	b.sees(".headline", to)
}

func TestMovesAlongTheLadder(t *testing.T) {
	t.Parallel()
	s := standIns(t, "")
	s.post(`{"user_id":"u-1"}`)
	b := open(t, s.url())
	b.sees(".hero", "Running on MySQL alone", "All is well")
	b.sees("#trackers", "a "+s.address, "current")
	b.fits("mysql")

	b.click("#next")
	b.sees("dialog", "Move to dual-write?", "mysql dual-write")
	s.standsAt(phase.At(phase.MySQL))
	b.confirmMove("dual-write")
	s.standsAt(phase.At(phase.DualWrite))

	b.sees(`[data-gate=backfill][data-state=shut]`, "has not been backfilled", "migrator backfill")
	b.sees("#next", "blocked")
	b.fits("blocked")
	b.click("#next")
	b.sees("dialog", "is blocked", "backfill: Cassandra has not been backfilled", "migrator backfill", "verifier run")
	b.awaitTrue(`!document.querySelector("#confirm")`)
	b.fits("blocked-dialog")
	b.press(kb.Escape)

	s.complete()
	b.sees(`[data-gate=verify][data-state=open]`, "Cassandra was verified")
	b.click(`[data-stop="cassandra-read 50%"]`)
	b.confirmMove("cassandra-read 50%")
	s.standsAt(reads(50))

	// Move itself would go on from a position between the two, but this operator has not seen it.
	b.click(`[data-stop="mysql"]`)
	b.sees("dialog", "cassandra-read 50% cassandra-read 0% dual-write mysql", "Cassandra gets no new events")
	b.fits("dry-run")
	s.move(phase.At(phase.DualWrite))
	b.expectErrors("status of 409")
	b.click("#confirm")
	b.sees("dialog", "The site was moved to dual-write meanwhile, so nothing was done")
	s.standsAt(phase.At(phase.DualWrite))
	b.press(kb.Escape)

	s.move(reads(10))
	_, err := s.Control.Move(t.Context(), control.Request{Move: phase.Move{To: phase.At(phase.BothWrite)}, Reason: "automatic: it kept failing"})
	must(t, err)
	b.sees(".attention", "stepped back by itself", "it kept failing")

	s.move(reads(25))
	b.sees(`.ladder [aria-current]`, "25% of reads")
	b.click(`[data-stop="cassandra"]`)
	b.confirmMove("cassandra")
	b.sees(".moves", "blocked", "migrator backfill --reverse", "migrator retire")
	b.fits("cassandra")

	must(t, s.Control.Retire(t.Context(), control.Change{}))
	b.sees(".hero", "MySQL is not used")
	b.awaitTrue(`!document.querySelector(".ladder, #gates, #shadow")`)
	b.visit("history")
	b.sees("#results", "moved from mysql to dual-write Reason: console", "verified Cassandra: equal", "debt 0")
	b.fits("history")
}

func TestMovesThatAreInterrupted(t *testing.T) {
	t.Parallel()
	s := standIns(t, "")
	b := open(t, s.url(), "net::ERR_")
	const stop = `[data-stop="cassandra-read 0%"]`
	b.click(stop)
	b.sees("dialog", "every gate is open")
	eval[bool](b, `document.querySelector("#confirm").dispatchEvent(new MouseEvent("click", { detail: 2, bubbles: true, cancelable: true }))`)
	if shown := b.text("dialog"); !strings.Contains(shown, "every gate is open") {
		t.Fatalf("the second click of a double click confirmed the move: %s", shown)
	}

	release := s.straggle(control.Activity{})
	b.click("#confirm")
	s.reaches(phase.At(phase.DualWrite))
	s.edit(func(state *phase.State) { state.Position = phase.At(phase.MySQL) })
	b.sees("dialog", "stopped on its way mysql dual-write", "somebody else moved the site")
	release()
	b.press(kb.Escape)
	must(t, s.Control.AwaitSettled(t.Context()))

	release = s.straggle(control.Activity{})
	b.sees(".hero", "Running on MySQL alone")
	b.click(stop)
	b.click("#confirm")
	s.reaches(phase.At(phase.DualWrite))
	b.do(chromedp.Navigate("about:blank"))
	release()
	s.reaches(phase.At(phase.BothWrite))
}

func TestKeyboardAlone(t *testing.T) {
	t.Parallel()
	s := standIns(t, "")
	s.post(`{"id":"e-1","user_id":"u-1"}`)
	b := open(t, s.url())
	b.sees("#next", "dual-write")
	b.tabTo("#next")

	s.post(`{"id":"e-2","user_id":"u-1"}`)
	b.sees("#trackers", "current 2")
	if !b.focused("#next") {
		t.Fatal("a refresh took the focus away")
	}
	b.press(kb.Enter)
	b.sees("dialog", "every gate is open")
	b.press(kb.Enter) // a second Enter must cancel
	b.awaitTrue(`!document.querySelector("dialog").open && document.activeElement.id === "next"`)
	s.standsAt(phase.At(phase.MySQL))

	b.press(kb.Enter)
	b.awaitTrue(`document.querySelector("dialog[open] #confirm")`)
	b.tabTo("[name=reason]")
	b.press("night shift" + kb.Enter)
	b.sees("dialog", "Moved to dual-write")
	b.press(kb.Escape)
	history, err := s.Control.History(t.Context())
	must(t, err)
	if history[len(history)-1].Reason != "console: night shift" {
		t.Errorf("the history ends with %+v", history[len(history)-1])
	}

	b.tabTo(`nav [href="#/events"]`)
	b.press(kb.Enter)
	b.sees("main", "Find by")
	b.tabTo("[name=value]")
	b.press("u-1" + kb.Enter)
	b.sees("#results", "e-1", "e-2")
}

func TestBadMovesChangeNothing(t *testing.T) {
	t.Parallel()
	s := standIns(t, "")
	const from = `"from":{"rung":0,"percent":0}`
	for _, c := range []struct {
		code       int
		body, want string
	}{
		{400, `{"phase":"dual-write"}`, "needs from"},
		{400, `{"phase":"dual-write","dryrun":true,` + from + `}`, "dryrun"},
		{400, `{"phase":"up",` + from + `}`, "there is no phase"},
		{400, `{"phase":"cassandra-read","percent":101,` + from + `}`, "from 0 to 100"},
		{400, `{"phase":"dual-write",` + from + `,"reason":"` + strings.Repeat("x", 5000) + `"}`, "at most 4096 bytes"},
		{409, `{"phase":"dual-write","from":{"rung":99}}`, "nothing was done"},
		{200, `{"phase":"mysql","from":{"rung":1}}`, `"steps":[],"blockers":[]`},
		{200, `{"phase":"dual-write","dry_run":true}`, `"steps":["dual-write"]`},
		{200, `{"phase":"cassandra",` + from + `}`, `"steps":[],"blockers":[{"gate":"backfill"`},
	} {
		if _, answer := s.expect(c.code, http.MethodPost, "/v1/console/moves", "", c.body); !strings.Contains(answer, c.want) {
			t.Errorf("%.80s gave %s, want %q", c.body, answer, c.want)
		}
		s.standsAt(phase.At(phase.MySQL))
	}
}
