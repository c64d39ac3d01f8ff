package reconcile

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// Finding is one event that differs in one store.
type Finding struct {
	// Kind is the most severe of the event's differences.
	Kind    string    `json:"kind"`
	Store   string    `json:"store"`
	UserID  string    `json:"user_id"`
	ID      string    `json:"id"`
	Time    time.Time `json:"time"`
	Version int64     `json:"event_version"`
	Marker  bool      `json:"marker,omitempty"`
	// Places lists the entries that differ: "history", or index=value.
	Places   []string `json:"places"`
	Repaired bool     `json:"repaired"`
	// Fields names what differs in a row that has Changed: user_id, time, type, or attributes.
	Fields []string `json:"fields,omitempty"`
	// Deleted is set for an Extra copy of a row that was deleted from its table, and Kept once that is hidden and kept.
	Deleted bool `json:"deleted,omitempty"`
	Kept    bool `json:"kept,omitempty"`
	// NeedsPrune is set if the row may be the last copy of its event.
	NeedsPrune bool `json:"needs_prune,omitempty"`
	// CanRestore is set if VerifyOptions.Restore would copy it to MySQL.
	CanRestore bool `json:"can_restore,omitempty"`
}

var errStop = errors.New("stop")

// confirm takes the second look at every suspect, repairs if asked, and says which stores are left wrong.
func (v *verification) confirm(ctx context.Context, verdict *Verdict) (wrong [2]bool, err error) {
	grace, err := v.grace(ctx, v.state)
	if err != nil {
		return wrong, err
	}
	watch, err := v.awaitWrites(ctx, grace)
	if watch == nil || err != nil {
		return wrong, err
	}
	removed := false
	err = v.eachPage(ctx, func(suspects []suspect) error {
		differences, asOf, err := watch.settle(ctx, suspects)
		if err != nil || len(differences) == 0 {
			return err
		}
		left := differences
		if v.options.Repair {
			repaired, err := v.repair(ctx, differences, asOf)
			if err != nil {
				return err
			}
			if left, _, err = watch.settle(ctx, repaired); err != nil {
				return err
			}
			removed = removed || (v.options.Prune && slices.ContainsFunc(differences, func(d difference) bool { return d.lastCopy }))
		}
		for _, d := range left {
			wrong[d.in] = true
			verdict.Remedy = cmp.Or(verdict.Remedy, v.remedy(d))
			// The source may have lost the event, or it was never acknowledged. Nothing tells which.
			wrong[v.FencingToken.Source] = wrong[v.FencingToken.Source] || v.onlyCassandraHas(d)
			// The target cannot have been given a row that has no intact copy.
			wrong[v.FencingToken.Target] = wrong[v.FencingToken.Target] || (d.kind == Altered && d.right == nil)
		}
		return v.report(differences, left, verdict)
	})
	if err != nil || !removed || grace == 0 {
		return wrong, err
	}
	// A pruned row may have been half of a write that was being retried just then.
	if err := periodic.Sleep(ctx, grace); err != nil {
		return wrong, err
	}
	return wrong, v.eachPage(ctx, func(suspects []suspect) error {
		differences, asOf, err := watch.settle(ctx, suspects)
		if err == nil {
			_, err = v.repair(ctx, slices.DeleteFunc(differences, func(d difference) bool { return d.kind != Missing }), asOf)
		}
		return err
	})
}

// awaitWrites waits until no suspect differs, or the grace has passed, since a difference may be a write that is under way.
// It returns nil if none differs, and otherwise a watch that began before the wait.
func (v *verification) awaitWrites(ctx context.Context, grace time.Duration) (w *watch, _ error) {
	var deadline time.Time
	for pause := 50 * time.Millisecond; ; pause *= 2 {
		err := v.eachPage(ctx, func(suspects []suspect) error {
			ctx, cancel := context.WithTimeout(ctx, job.StepTimeout)
			defer cancel()
			differences, err := v.examineAll(ctx, suspects)
			if err == nil && len(differences) > 0 {
				return errStop
			}
			return err
		})
		if !errors.Is(err, errStop) {
			return nil, err
		}
		if w == nil {
			if w, err = v.startWatch(ctx, grace); err != nil {
				return nil, err
			}
			deadline = time.Now().Add(grace)
		}
		if !v.ofPods() {
			if _, err := v.PayDebt(ctx, v.state); err != nil { // a row that is owed is on its way, not lost
				return nil, err
			}
		}
		if !time.Now().Before(deadline) {
			return w, nil
		}
		if err := periodic.Sleep(ctx, min(pause, time.Until(deadline))); err != nil {
			return nil, err
		}
	}
}

// remedy says what ends a difference, if a plain repair does not.
func (v *verification) remedy(d difference) string {
	switch {
	case d.lastCopy && !d.entry.Partition.IsHistory() && v.FencingToken.Source != v.FencingToken.Target:
		return "" // its history entry is a difference too
	case v.onlyCassandraHas(d) && !v.ofPods():
		return "verifier run --repair --restore to give MySQL the extra events, or --prune if they are not wanted"
	case d.lastCopy && !v.goesToCassandra(d) && v.mayPrune:
		return "verifier run --repair --prune, if the extra rows are not wanted"
	case d.lastCopy && !v.goesToCassandra(d), d.kind == Altered && d.right == nil:
		return "no intact copy is left of some rows that `verifier run` lists: send their events again, or delete the rows by hand, and verify again"
	}
	return ""
}

// goesToCassandra reports whether a difference is an event that only MySQL has, on the way back. Cassandra may have let it
// expire under a shorter retention, and the way back must not require deleting it.
func (v *verification) goesToCassandra(d difference) bool {
	return d.kind == Extra && d.in == composite.Old && v.FencingToken.Source == composite.New && d.entry.Partition.IsHistory() && d.entry.Intact()
}

// onlyCassandraHas reports whether a difference is an event that MySQL, the source, could be given back.
// The copy of an old row is not: its table is never written.
func (v *verification) onlyCassandraHas(d difference) bool {
	isEvent := d.kind == Extra && d.lastCopy && d.entry.Partition.IsHistory() && d.entry.Intact() && !d.entry.Foreign()
	return isEvent && d.in == composite.New && v.FencingToken.Source == composite.Old
}

// grace is how long a difference must last to count. A write may be in one store and not yet in the other for that long.
func (v *verification) grace(ctx context.Context, state phase.State) (time.Duration, error) {
	if state.Pod(v.FencingToken.Pod).Stage == phase.CatchingUp {
		return time.Second, nil // copying a row that was on its way does no harm
	}
	reports, err := v.Control.Reports(ctx)
	if err != nil {
		return 0, err
	}
	// A follower of a log is awaited instead, but that does not cover its writes' way to other pods.
	polled, err := v.polledTables(ctx)
	if len(reports)+len(polled) == 0 && (len(v.Logs) == 0 || v.FencingToken.Pod == "") {
		return 0, err
	}
	return control.AttemptTimeout + 2*time.Second, err
}

// eachPage visits the suspects. No id's suspects that lie together are split between two calls.
func (v *verification) eachPage(ctx context.Context, visit func([]suspect) error) error {
	const pageSize = 1000
	var suspects []suspect
	flush := func() error {
		page := suspects
		if suspects = nil; len(page) == 0 {
			return nil
		}
		return visit(page)
	}
	err := driver.EachCell(ctx, v.Control.Table(), family.Suspects.Row(v.ID), "", func(cell driver.Cell) error {
		s, err := document.Decode[suspect](cell.Value)
		if n := len(suspects); err == nil && n >= pageSize && !s.sameID(suspects[n-1]) {
			err = flush()
		}
		suspects = append(suspects, s)
		return err
	})
	if err != nil {
		return err
	}
	if err := flush(); err != nil {
		return err
	}
	return v.stillCurrent(ctx) // a newer job would have removed the suspects
}

func (s suspect) sameRow(other suspect) bool {
	return s.Side == other.Side && bytes.Equal(s.Key, other.Key)
}

func (s suspect) sameID(other suspect) bool {
	a, _ := events.ParseKey(s.Key) // examineAll reports the error
	b, _ := events.ParseKey(other.Key)
	return a.ID == b.ID
}

// report turns each row's differences into one finding. Those of a changed row go with those of its outdated copy.
func (v *verification) report(differences, left []difference, verdict *Verdict) error {
	type row struct {
		side composite.Side
		key  events.Key
	}
	rowOf := func(d difference) row {
		if d.isOutdated() {
			return row{d.Side, d.fate.Current.Key}
		}
		return row{d.Side, d.entry.Key}
	}
	var order []row
	byRow := map[row][]difference{}
	for _, d := range differences {
		if byRow[rowOf(d)] == nil {
			order = append(order, rowOf(d))
		}
		byRow[rowOf(d)] = append(byRow[rowOf(d)], d)
	}
	counts := map[string]*int64{Changed: &verdict.Changed, Missing: &verdict.Missing, Altered: &verdict.Altered, Stale: &verdict.Stale, Extra: &verdict.Extra}
	for _, r := range order {
		finding := v.finding(r.key, byRow[r], left)
		*counts[finding.Kind]++
		if finding.Repaired {
			verdict.Repaired++
		}
		if first := byRow[r][0]; first.isDeleted() {
			verdict.Deleted++
			v.purges.add(r.key, first.fate.Origins)
		}
		if v.options.Found != nil {
			if err := v.options.Found(finding); err != nil {
				return err
			}
		}
	}
	return nil
}

func (v *verification) finding(key events.Key, differences, left []difference) Finding {
	bySeverity := []string{Changed, Missing, Altered, Stale, Extra}
	rank := len(bySeverity)
	finding := Finding{
		Store: v.Stores[differences[0].in].Name(), UserID: key.UserID, ID: key.ID, Time: time.UnixMicro(key.Time).UTC(), Version: key.Version,
		Marker: key.Marker, Repaired: true,
	}
	for _, d := range differences {
		if slices.ContainsFunc(left, func(other difference) bool { return other.sameRow(d.suspect) }) {
			finding.Repaired = false
			finding.NeedsPrune = finding.NeedsPrune || d.lastCopy
			finding.CanRestore = finding.CanRestore || v.onlyCassandraHas(d)
		}
		place := "history"
		if p := d.entry.Partition; !p.IsHistory() {
			place = p.Index + "=" + p.Value
		}
		finding.Places = append(finding.Places, place)
		finding.Deleted = finding.Deleted || d.isDeleted()
		if d.isOutdated() {
			d.kind = Changed
			finding.Fields = driver.DifferingFields(d.entry.Row, d.fate.Current)
		}
		rank = min(rank, slices.Index(bySeverity, d.kind))
	}
	slices.Sort(finding.Places)
	finding.Places = slices.Compact(finding.Places)
	finding.Kind = bySeverity[rank]
	finding.Kept = finding.Deleted && finding.Repaired && !v.options.Prune
	return finding
}
