//go:build linux

package drill

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/crossfade/crossfade/test/rig"
)

const betweenFaults = "moves, jobs and audits"

// scoreboard stands in for the test, to count what the ledger finds against the kind of fault that is under way.
type scoreboard struct {
	testing.TB
	ledger *rig.Ledger
	shop   *rig.Shop

	mu             sync.Mutex
	rows           []*row
	current        *row
	counted        int // acknowledgements that are in a row
	countedChanges int // and the shop's
}

type row struct {
	name                                              string
	acknowledged, changes, lost, doubled, resurrected int
	recoveries                                        []time.Duration
}

func (r *row) worst() time.Duration { return slices.Max(append([]time.Duration{0}, r.recoveries...)) }

// begin counts all that follows in the named row.
func (s *scoreboard) begin(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != nil {
		fresh := s.ledger.Acknowledged() - s.counted
		s.current.acknowledged += fresh
		s.counted += fresh
		changes := s.shop.Changes()
		s.current.changes += changes - s.countedChanges
		s.countedChanges = changes
	}
	i := slices.IndexFunc(s.rows, func(r *row) bool { return r.name == name })
	if i < 0 {
		i, s.rows = len(s.rows), append(s.rows, &row{name: name})
	}
	s.current = s.rows[i]
}

func (s *scoreboard) recovered(after time.Duration) {
	s.current.recoveries = append(s.current.recoveries, after)
}

// note counts the findings in a failure. The first one ends the drill.
func (s *scoreboard) note(failure string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current != nil {
		s.current.lost += strings.Count(failure, "\nlost: ") + strings.Count(failure, "\nstale or altered: ")
		s.current.doubled += strings.Count(failure, "\ndoubled: ")
		s.current.resurrected += strings.Count(failure, "\nresurrected: ")
	}
	return failure
}

func (s *scoreboard) Errorf(format string, args ...any) {
	s.Helper()
	s.Error(s.note(fmt.Sprintf(format, args...)))
}

func (s *scoreboard) Fatalf(format string, args ...any) {
	s.Helper()
	s.Fatal(s.note(fmt.Sprintf(format, args...)))
}

func (s *scoreboard) print() {
	if s.current == nil {
		return
	}
	s.begin(betweenFaults)
	total := &row{name: "total"}
	for _, r := range s.rows {
		total.acknowledged += r.acknowledged
		total.changes += r.changes
		total.lost += r.lost
		total.doubled += r.doubled
		total.resurrected += r.resurrected
		total.recoveries = append(total.recoveries, r.recoveries...)
	}
	slices.SortFunc(s.rows, func(a, b *row) int { return strings.Compare(strings.ToLower(a.name), strings.ToLower(b.name)) })
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\nseed %d\tfaults\tacknowledged\tchanges\tlost\tdoubled\tresurrected\tmedian recovery\tworst\n", *seed)
	for _, r := range append(s.rows, total) {
		times := "-\t-"
		slices.Sort(r.recoveries)
		if len(r.recoveries) > 0 {
			times = fmt.Sprintf("%.1f s\t%.1f s", r.recoveries[len(r.recoveries)/2].Seconds(), r.worst().Seconds())
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\t%d\t%s\n", r.name, len(r.recoveries), r.acknowledged, r.changes, r.lost, r.doubled, r.resurrected, times)
	}
	must(s, table.Flush())
	lag := s.ledger.Lag()
	fmt.Printf("answers showed a replaced version %d times before its correction took hold, at most %.1f s after that was acknowledged,\n"+
		"and %d times while it was being stored again\n", lag.Corrections, lag.Longest.Seconds(), lag.Resends)
	if s.Failed() {
		fmt.Println("the drill failed: the cause follows")
	}
}
