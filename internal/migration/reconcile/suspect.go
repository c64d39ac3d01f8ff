package reconcile

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/corrections"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// suspect is an entry that may differ in one store. Its texts are bytes, since a damaged one need not be UTF-8.
type suspect struct {
	Side  composite.Side `json:"side"`
	Index string         `json:"index,omitempty"`
	Value []byte         `json:"value"`
	Key   []byte         `json:"key"`
	// Bare is set for a lookup entry that was scanned without content. A read cannot show it if its row is gone.
	Bare bool `json:"bare,omitempty"`
	// Unmarked is set for a marker that a correction calls for.
	Unmarked bool `json:"unmarked,omitempty"`
}

func newSuspect(r job.Range, term term) suspect {
	return suspect{Side: term.side, Index: term.Partition.Index, Value: []byte(term.Partition.Value), Key: term.Key.Append(nil), Bare: term.held && r.KeysOnly}
}

// field names a suspect's cell. The names sort by user and then by row, and a suspect that is found twice has one cell.
// Rows of old tables sort by id instead, which brings a changed row and its outdated copy together.
func (d difference) field() string {
	group := d.entry.Key.UserID
	if d.isOfOldRow() {
		group = d.entry.Key.ID
	}
	return fmt.Sprintf("%016x%x%x", xxhash.Sum64String(group), sha256.Sum224(append([]byte{byte(d.Side)}, d.Key...)), sha256.Sum224(fmt.Appendf(nil, "%s/%s/%t", d.Index, d.Value, d.Unmarked)))
}

func (d difference) isOfOldRow() bool { return d.fate != nil || (d.right != nil && d.right.Foreign()) }

// The kinds of Finding.
const (
	Missing = "missing" // the store lacks an entry of an event that the source has
	Extra   = "extra"   // the store has an entry that no event in the source calls for
	Altered = "altered" // the content is not what its key was made from
	Stale   = "stale"   // a corrected version is still shown
	Changed = "changed" // a row of an old table has changed since it was copied
	Erased  = "erased"  // the store still has a row of an erased user
)

// difference is a suspect that does differ. Its kind is empty if it does not.
type difference struct {
	suspect
	kind string
	// in is the store that is wrong. Between pods, that may be the other one than the suspect's.
	in    composite.Side
	entry driver.Entry // with the store's content, if it has any
	// right is an intact copy of the row that the entry should hold, or nil if there is none.
	right *driver.Row
	// lastCopy is set if removing the entry could lose an event.
	lastCopy bool
	// fate is set for an extra copy of an old table's row, which is still in its history.
	fate *vanished.Fate
	// isKept is set if that copy is kept already.
	isKept bool
}

// lacksHistory makes the difference that of an event which is missing from its history in one store.
func (d *difference) lacksHistory(row *driver.Row, in composite.Side) {
	d.kind = Missing
	d.in = in
	d.right = row
	d.entry.Partition = driver.History(row.Key.UserID)
}

// examine judges a suspect by its row in the source's history and in its own list. It reads any others that it needs.
func (v *verification) examine(ctx context.Context, d difference, source, held *driver.Row) (_ difference, err error) {
	s, key := d.suspect, d.entry.Key
	partition, history := d.entry.Partition, driver.History(key.UserID)
	if held != nil {
		d.entry.Row = held
	}
	d.right = source
	if source != nil && !source.Intact() {
		if d.right, err = v.intactCopy(ctx, source); err != nil || d.right == nil {
			if s.Side == v.FencingToken.Source && partition.IsHistory() {
				d.kind = Altered // without its content, its lookups are unknown
			}
			return d, err
		}
	}
	wanted := d.right != nil && v.belongs(d.right, partition)
	switch {
	case source == nil && v.FencingToken.Source == v.FencingToken.Target && !v.options.Prune && held != nil && held.Intact() && v.belongs(held, partition):
		// With no second store to ask, a lookup that outlived its history is taken for the event's last copy.
		d.lacksHistory(held, d.Side)
	case source == nil && v.ofPods() && held != nil && held.Intact() && v.belongs(held, partition):
		// Each pod acknowledges writes by itself, so what only one has is what the other lacks.
		d.lacksHistory(held, v.FencingToken.Source)
	case wanted && held == nil:
		d.kind = Missing
	case wanted && *held != *d.right:
		d.kind = Altered
	case !wanted && (held != nil || (s.Bare && source == nil)):
		d.kind = Extra
		if source == nil && held != nil && d.fate == nil {
			// If neither store has the event in its history, it was never acknowledged. With one store that cannot be known.
			own, err := v.get(ctx, list{s.Side, history}, key)
			d.lastCopy = own != nil || v.FencingToken.Source == v.FencingToken.Target
			return d, err
		}
	}
	return d, nil
}

func (v *verification) belongs(row *driver.Row, partition driver.Partition) bool {
	return slices.ContainsFunc(v.schema.Place(nil, row), func(e driver.Entry) bool { return e.Partition == partition })
}

// intactCopy looks for a damaged row's true content in the target's history, and in the lookups that it still points to.
func (v *verification) intactCopy(ctx context.Context, damaged *driver.Row) (*driver.Row, error) {
	for _, entry := range v.checked.Place(nil, damaged) {
		if row, err := v.get(ctx, list{v.FencingToken.Target, entry.Partition}, damaged.Key); err != nil || (row != nil && row.Intact()) {
			return row, err
		}
	}
	return nil, nil
}

// examineMarkers judges one user's Unmarked suspects, by one read of that history.
func (v *verification) examineMarkers(ctx context.Context, userID string, suspects []*difference) error {
	versions := corrections.Versions{}
	for _, d := range suspects {
		versions[d.entry.Key.ID] = 0
	}
	markers, _, err := corrections.MissingMarkers(ctx, v.sourceWithHistory(), userID, versions, v.schema.Cutoff(time.Now()))
	missing := make(map[events.Key]*driver.Row, len(markers))
	for i := range markers {
		missing[markers[i].Key] = &markers[i]
	}
	for _, d := range suspects {
		d.right = missing[d.entry.Key]
		if d.right != nil {
			d.kind = Stale
		}
	}
	return err
}

// unmarked returns a suspect for each marker that the corrections call for and the source lacks.
// It also makes sure that the old rows which they replace stay hidden if they are updated. From then on those need no marker.
func (v *verification) unmarked(ctx context.Context, corrected map[string]corrections.Versions) (suspects []suspect, err error) {
	var mu sync.Mutex
	var oldRows []*driver.Row
	lacking := map[events.Key]bool{}
	group, groupCtx := errgroup.WithContext(ctx)
	for userID, versions := range corrected {
		v.goRead(group, func() error {
			markers, foreign, err := corrections.MissingMarkers(groupCtx, v.sourceWithHistory(), userID, versions, v.schema.Cutoff(time.Now()))
			mu.Lock()
			defer mu.Unlock()
			oldRows = append(oldRows, foreign...)
			for _, marker := range markers {
				lacking[marker.Key] = true
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if len(oldRows) > 0 {
		state, err := v.Control.State(ctx)
		if err != nil {
			return nil, err
		}
		hidden, err := v.Control.Notes(state).Remember(ctx, oldRows)
		if err != nil {
			return nil, err
		}
		for _, row := range hidden {
			marker := row.Key
			marker.Marker = true
			delete(lacking, marker)
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(lacking), events.Key.Compare) {
		suspects = append(suspects, suspect{Side: v.FencingToken.Target, Value: []byte(key.UserID), Key: key.Append(nil), Unmarked: true})
	}
	return suspects, nil
}

// examineAll returns the suspects that differ, in their order.
func (v *verification) examineAll(ctx context.Context, suspects []suspect) ([]difference, error) {
	differences := make([]difference, 0, len(suspects))
	cutoff := v.schema.Cutoff(time.Now())
	sources, held := rowSet{}, rowSet{}
	history := func(d difference) list { return list{v.FencingToken.Source, driver.History(d.entry.Key.UserID)} }
	for _, s := range suspects {
		key, err := events.ParseKey(s.Key)
		if err != nil {
			return nil, err
		}
		if key.Time < cutoff {
			continue
		}
		d := difference{suspect: s, in: s.Side, entry: driver.Entry{Partition: driver.Partition{Index: s.Index, Value: string(s.Value)}, Row: &driver.Row{Key: key}}}
		differences = append(differences, d)
		if !s.Unmarked {
			sources.want(history(d), key)
			held.want(list{s.Side, d.entry.Partition}, key)
		}
	}
	for _, l := range []rowSet{sources, held} {
		if err := v.readAll(ctx, l); err != nil {
			return nil, err
		}
	}
	fates, err := v.judgeCopies(ctx, sources)
	if err != nil {
		return nil, err
	}
	orphaned, err := v.judgeOrphans(ctx, sources, held, fates)
	if err != nil {
		return nil, err
	}
	group, reading := errgroup.WithContext(ctx)
	unmarked := map[string][]*difference{}
	for i, d := range differences {
		key := d.entry.Key
		if d.Unmarked {
			unmarked[key.UserID] = append(unmarked[key.UserID], &differences[i])
			continue
		}
		if orphaned[key] && !d.entry.Partition.IsHistory() {
			differences[i].lacksHistory(sources[history(d)][key], composite.New)
			continue
		}
		if fate, judged := fates[key]; judged && d.Side == composite.New && sources[history(d)][key] == nil {
			d.fate = &fate
		}
		v.goRead(group, func() (err error) {
			differences[i], err = v.examine(reading, d, sources[history(d)][key], held[list{d.Side, d.entry.Partition}][key])
			return err
		})
	}
	for userID, suspects := range unmarked {
		v.goRead(group, func() error { return v.examineMarkers(reading, userID, suspects) })
	}
	if err = group.Wait(); err == nil && v.ofPods() && v.catchesUp {
		err = v.refuseOutdated(ctx, differences)
	}
	if err != nil {
		return nil, err
	}
	return v.withoutErased(ctx, slices.DeleteFunc(differences, func(d difference) bool { return d.kind == "" }))
}

// keepDiffering stores the suspects that still differ, for a second look at the end.
func (v *verification) keepDiffering(ctx context.Context, suspects []suspect) error {
	differences, err := v.examineAll(ctx, suspects)
	if err != nil || len(differences) == 0 {
		return err
	}
	cells := make([]driver.Cell, len(differences))
	for i, d := range differences {
		if cells[i].Value, err = document.Encode(d.suspect); err != nil {
			return err
		}
		cells[i].Field = d.field()
	}
	return v.Control.Table().Set(ctx, family.Suspects.Row(v.ID), cells, 0)
}
