package reconcile

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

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
	// NeedsPrune is set if the row may be the last copy of its event.
	NeedsPrune bool `json:"needs_prune,omitempty"`
	// CanRestore is set if VerifyOptions.Restore would copy it to MySQL.
	CanRestore bool `json:"can_restore,omitempty"`
}

var errStop = errors.New("stop")

// confirm takes the second look at every suspect, repairs if asked, and says which stores are left wrong.
func (v *verification) confirm(ctx context.Context, state phase.State, verdict *Verdict) (wrong [2]bool, err error) {
	grace, err := v.grace(ctx, state)
	if err != nil {
		return wrong, err
	}
	// A difference may be a write that is under way, so wait until none is left or the grace has passed.
	deadline := time.Now().Add(grace)
	for pause := 50 * time.Millisecond; ; pause *= 2 {
		if err := v.eachPage(ctx, func([]difference) error { return errStop }); !errors.Is(err, errStop) {
			return wrong, err
		}
		if !v.ofPods() {
			if _, err := v.PayDebt(ctx, state); err != nil { // a row that is owed is on its way, not lost
				return wrong, err
			}
		}
		if !time.Now().Before(deadline) {
			break
		}
		if err := periodic.Sleep(ctx, min(pause, time.Until(deadline))); err != nil {
			return wrong, err
		}
	}
	removed := false
	err = v.eachPage(ctx, func(differences []difference) error {
		left := differences
		if v.options.Repair {
			if left, err = v.repair(ctx, differences); err != nil {
				return err
			}
			removed = removed || (v.options.Prune && slices.ContainsFunc(differences, func(d difference) bool { return d.lastCopy }))
		}
		for _, d := range left {
			wrong[d.in] = true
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
	return wrong, v.eachPage(ctx, func(differences []difference) error {
		_, err := v.repair(ctx, slices.DeleteFunc(differences, func(d difference) bool { return d.kind != Missing }))
		return err
	})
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
	if len(reports) == 0 && !v.isFollowed(ctx) {
		return 0, err
	}
	return control.AttemptTimeout + 2*time.Second, err
}

// eachPage visits the suspects that differ now. No row's suspects are split between two calls.
func (v *verification) eachPage(ctx context.Context, visit func([]difference) error) error {
	const pageSize = 1000
	var suspects []suspect
	flush := func() error {
		ctx, cancel := context.WithTimeout(ctx, job.StepTimeout)
		defer cancel()
		differences, err := v.examineAll(ctx, suspects)
		suspects = nil
		if err != nil || len(differences) == 0 {
			return err
		}
		return visit(differences)
	}
	err := driver.EachCell(ctx, v.Control.Table(), family.Suspects.Row(v.ID), "", func(cell driver.Cell) error {
		s, err := document.Decode[suspect](cell.Value)
		if n := len(suspects); err == nil && n >= pageSize && !s.sameRow(suspects[n-1]) {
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

// repair fixes what it may, and returns what differs afterwards.
func (v *verification) repair(ctx context.Context, differences []difference) ([]difference, error) {
	ctx, cancel := context.WithTimeout(ctx, job.StepTimeout)
	defer cancel()
	if err := v.stillCurrent(ctx); err != nil {
		return nil, err
	}
	var puts [2][]driver.Row
	var deletes [2][]driver.Entry
	suspects := make([]suspect, len(differences))
	for i, d := range differences {
		suspects[i] = d.suspect
		switch {
		case d.kind == Extra && (!d.lastCopy || v.options.Prune):
			deletes[d.in] = append(deletes[d.in], d.entry)
			suspects[i].Bare = false
		case v.options.Restore && v.onlyCassandraHas(d):
			puts[composite.Old] = append(puts[composite.Old], *d.entry.Row)
		case d.kind == Extra && d.in == composite.Old && v.FencingToken.Source == composite.New && d.entry.Partition.IsHistory() && d.entry.Intact():
			// Cassandra may have let it expire under a shorter retention, and the way back must not require deleting it.
			puts[composite.New] = append(puts[composite.New], *d.entry.Row)
		case (d.kind == Stale && v.FencingToken.Source != v.FencingToken.Target) || (d.kind == Missing && v.ofPods() && d.in == v.FencingToken.Source):
			puts[1-d.in] = append(puts[1-d.in], *d.right)
			fallthrough
		case d.kind != Extra && d.right != nil:
			puts[d.in] = append(puts[d.in], *d.right)
		}
	}
	for _, side := range []composite.Side{v.FencingToken.Target, 1 - v.FencingToken.Target} {
		if len(puts[side]) > 0 {
			if err := v.Stores[side].Put(ctx, v.schema.Batch(slices.Compact(puts[side]))); err != nil {
				return nil, err
			}
		}
		if len(deletes[side]) > 0 {
			if err := v.Stores[side].Delete(ctx, deletes[side]); err != nil {
				return nil, err
			}
		}
	}
	if err := v.markReplaced(ctx, differences); err != nil {
		return nil, err
	}
	return v.examineAll(ctx, suspects)
}

// report turns each row's differences into one finding.
func (v *verification) report(differences, left []difference, verdict *Verdict) error {
	bySeverity := []string{Missing, Altered, Stale, Extra}
	counts := []*int64{&verdict.Missing, &verdict.Altered, &verdict.Stale, &verdict.Extra}
	for len(differences) > 0 {
		first := differences[0]
		rank := len(bySeverity)
		key := first.entry.Key
		finding := Finding{
			Store: v.Stores[first.in].Name(), UserID: key.UserID, ID: key.ID, Time: time.UnixMicro(key.Time).UTC(), Version: key.Version,
			Marker: key.Marker, Repaired: !slices.ContainsFunc(left, func(d difference) bool { return d.sameRow(first.suspect) }),
		}
		for ; len(differences) > 0 && differences[0].sameRow(first.suspect); differences = differences[1:] {
			d := differences[0]
			place := "history"
			if p := d.entry.Partition; !p.IsHistory() {
				place = p.Index + "=" + p.Value
			}
			finding.Places = append(finding.Places, place)
			finding.NeedsPrune = finding.NeedsPrune || (d.lastCopy && !finding.Repaired)
			finding.CanRestore = finding.CanRestore || (v.onlyCassandraHas(d) && !finding.Repaired)
			rank = min(rank, slices.Index(bySeverity, d.kind))
		}
		slices.Sort(finding.Places)
		finding.Places = slices.Compact(finding.Places)
		finding.Kind = bySeverity[rank]
		*counts[rank]++
		if finding.Repaired {
			verdict.Repaired++
		}
		if v.options.Found != nil {
			if err := v.options.Found(finding); err != nil {
				return err
			}
		}
	}
	return nil
}
