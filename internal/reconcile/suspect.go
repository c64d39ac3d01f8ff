package reconcile

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/control"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/composite"
)

// pointReaders bounds the reads of all lanes together, as each takes a connection to every MySQL server.
const pointReaders = 16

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

func newSuspect(t task, term term) suspect {
	return suspect{Side: term.side, Index: term.Partition.Index, Value: []byte(term.Partition.Value), Key: term.Key.Append(nil), Bare: term.held && t.KeysOnly}
}

// field keeps the suspects of one row together, and holds each once.
func (s suspect) field() string {
	return fmt.Sprintf("%x%x", sha256.Sum224(append([]byte{byte(s.Side)}, s.Key...)), sha256.Sum224(fmt.Appendf(nil, "%s/%s/%t", s.Index, s.Value, s.Unmarked)))
}

// The kinds of Finding.
const (
	Missing = "missing" // the store lacks an entry of an event that the source has
	Extra   = "extra"   // the store has an entry that no event in the source calls for
	Altered = "altered" // the content is not what its key was made from
	Stale   = "stale"   // a corrected version is still shown
)

// difference is a suspect that does differ. Its kind is empty if it does not.
type difference struct {
	suspect
	kind string
	// in is the store that is wrong. Between pods, that may be the other one than the suspect's.
	in    composite.Side
	entry repository.Entry // with the store's content, if it has any
	// right is an intact copy of the row that the entry should hold, or nil if there is none.
	right *repository.Row
	// lastCopy is set if removing the entry could lose an event.
	lastCopy bool
}

func (v *verification) get(ctx context.Context, side composite.Side, partition repository.Partition, key events.Key) (*repository.Row, error) {
	stores := []repository.Store{repository.Own(v.Stores[side])} // most suspects are live events, for which no old table need be searched
	if side == composite.Old && len(v.Tables) > 0 {
		stores = append(stores, v.Stores[side])
	}
	for _, store := range stores {
		if slice, err := store.Read(ctx, partition, repository.Only(key)); err != nil {
			return nil, err
		} else if len(slice.Rows) > 0 {
			return &slice.Rows[0], nil
		}
	}
	return nil, nil
}

// reading runs one of the pointReaders in a group.
func (v *verification) reading(group *errgroup.Group, read func() error) {
	v.readers <- struct{}{}
	group.Go(func() error {
		defer func() { <-v.readers }()
		return read()
	})
}

// examine reads a suspect from the stores as they are now.
func (v *verification) examine(ctx context.Context, s suspect) (difference, error) {
	key, err := events.ParseKey(s.Key)
	if err != nil || key.Time < v.schema.Cutoff(time.Now()) {
		return difference{}, err
	}
	partition, history := repository.Partition{Index: s.Index, Value: string(s.Value)}, repository.History(key.UserID)
	d := difference{suspect: s, in: s.Side, entry: repository.Entry{Partition: partition, Row: &repository.Row{Key: key}}}
	if s.Unmarked {
		return v.examineMarker(ctx, d)
	}
	source, err := v.get(ctx, v.Warrant.Source, history, key)
	if err != nil {
		return d, err
	}
	held, err := v.get(ctx, s.Side, partition, key)
	if err != nil {
		return d, err
	}
	if held != nil {
		d.entry.Row = held
	}
	if d.right = source; source != nil && !source.Intact() {
		if d.right, err = v.intactCopy(ctx, source); err != nil || d.right == nil {
			if s.Side == v.Warrant.Source && partition.IsHistory() {
				d.kind = Altered // where else it belongs cannot be told
			}
			return d, err
		}
	}
	wanted := d.right != nil && v.belongs(d.right, partition)
	switch {
	case source == nil && v.Warrant.Source == v.Warrant.Target && !v.options.Prune && held != nil && held.Intact() && v.belongs(held, partition):
		// With no second store to ask, a lookup that outlived its history is taken for the event's last copy.
		d.kind, d.right, d.entry.Partition = Missing, held, history
	case source == nil && v.ofPods() && held != nil && held.Intact() && v.belongs(held, partition):
		// Each pod acknowledges writes by itself, so what only one has is what the other lacks.
		d.kind, d.right, d.entry.Partition, d.in = Missing, held, history, v.Warrant.Source
	case wanted && held == nil:
		d.kind = Missing
	case wanted && *held != *d.right:
		d.kind = Altered
	case !wanted && (held != nil || (s.Bare && source == nil)):
		d.kind = Extra
		if source == nil && held != nil {
			// An entry whose event neither store's history has was never acknowledged. One store alone cannot tell.
			own, err := v.get(ctx, s.Side, history, key)
			if d.lastCopy = own != nil || v.Warrant.Source == v.Warrant.Target; err == nil && d.lastCopy && held.Foreign() {
				return v.examineCopy(ctx, d)
			}
			return d, err
		}
	}
	return d, nil
}

// examineCopy tells the copy of a row that has changed, which its new copy replaces, from that of one which has vanished.
func (v *verification) examineCopy(ctx context.Context, d difference) (difference, error) {
	for _, table := range v.Tables {
		if holds, err := table.Holds(ctx, d.entry.Key); err != nil || (holds && v.Warrant.Source == composite.Old) {
			d.lastCopy = false
			return d, err
		}
	}
	if v.options.Shared {
		d.kind = "" // it may come from another copy
	}
	return d, nil
}

func (v *verification) belongs(row *repository.Row, partition repository.Partition) bool {
	return slices.ContainsFunc(v.schema.Place(nil, row), func(e repository.Entry) bool { return e.Partition == partition })
}

// intactCopy looks for a damaged row's true content in the target's history, and in the lookups that it still points to.
func (v *verification) intactCopy(ctx context.Context, damaged *repository.Row) (*repository.Row, error) {
	for _, entry := range v.checked.Place(nil, damaged) {
		if row, err := v.get(ctx, v.Warrant.Target, entry.Partition, damaged.Key); err != nil || (row != nil && row.Intact()) {
			return row, err
		}
	}
	return nil, nil
}

func (v *verification) examineMarker(ctx context.Context, d difference) (difference, error) {
	key := d.entry.Key
	markers, err := repository.MissingMarkers(ctx, v.Stores[v.Warrant.Source], key.UserID, repository.Versions{key.ID: 0}, v.schema.Cutoff(time.Now()))
	for _, marker := range markers {
		if marker.Key == key {
			d.kind, d.right = Stale, &marker
		}
	}
	return d, err
}

// unmarked returns a suspect for each marker that the corrections call for and the source lacks.
func (v *verification) unmarked(ctx context.Context, corrected map[string]repository.Versions) (suspects []suspect, err error) {
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	for userID, versions := range corrected {
		v.reading(group, func() error {
			markers, err := repository.MissingMarkers(ctx, v.Stores[v.Warrant.Source], userID, versions, v.schema.Cutoff(time.Now()))
			mu.Lock()
			defer mu.Unlock()
			for _, marker := range markers {
				suspects = append(suspects, suspect{Side: v.Warrant.Target, Value: []byte(userID), Key: marker.Key.Append(nil), Unmarked: true})
			}
			return err
		})
	}
	err = group.Wait()
	return suspects, err
}

// examineAll returns the suspects that differ, in their order.
func (v *verification) examineAll(ctx context.Context, suspects []suspect) ([]difference, error) {
	differences := make([]difference, len(suspects))
	group, ctx := errgroup.WithContext(ctx)
	for i, s := range suspects {
		v.reading(group, func() (err error) {
			differences[i], err = v.examine(ctx, s)
			return err
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(differences, func(d difference) bool { return d.kind == "" }), err
}

// keepLasting stores the suspects that still differ, for a second look at the end.
func (v *verification) keepLasting(ctx context.Context, suspects []suspect) error {
	differences, err := v.examineAll(ctx, suspects)
	if err != nil || len(differences) == 0 {
		return err
	}
	cells := make([]repository.Cell, len(differences))
	for i, d := range differences {
		if cells[i].Value, err = control.Encode(d.suspect); err != nil {
			return err
		}
		cells[i].Field = d.field()
	}
	return v.Control.Table().Set(ctx, v.address(suspectsFamily), cells, 0)
}
