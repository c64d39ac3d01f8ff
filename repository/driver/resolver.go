package driver

import (
	"slices"

	"github.com/crossfade/crossfade/events"
)

// Resolver picks the rows that readers see, out of one partition's rows taken from the greatest key down.
//
// Rows that share a time, id and user form a group, whose first row is either its highest version or the marker which
// says that a higher one lies elsewhere. Readers see one row of that version for each type: the one that comes first.
type Resolver struct {
	AllVersions bool

	first, last events.Key      // of the current group
	firstType   string          // not in otherTypes, since most groups have one type and then need no map
	otherTypes  map[string]bool // of the group's highest version
}

// Visible reports whether readers see row.
func (v *Resolver) Visible(row *Row) bool {
	if row.Key == v.last {
		return false
	}
	v.last = row.Key
	if v.AllVersions {
		return !row.Key.Marker
	}
	if !v.InGroup(row) {
		v.first, v.firstType, v.otherTypes = row.Key, row.Type, nil
		return !row.Key.Marker && !row.Retracted
	}
	if v.Replaced() || row.Type == v.firstType || v.otherTypes[row.Type] {
		return false
	}
	if v.otherTypes == nil {
		v.otherTypes = map[string]bool{}
	}
	v.otherTypes[row.Type] = true
	return !row.Retracted
}

// InGroup reports whether row belongs to the group of the last one.
func (v *Resolver) InGroup(row *Row) bool {
	return !v.AllVersions && row.Key.Floor() == v.first.Floor()
}

// Replaced reports whether the last row is hidden whatever its content, and with it the rest of its group.
func (v *Resolver) Replaced() bool {
	return v.last.Marker || (!v.AllVersions && (v.first.Marker || v.last.Version < v.first.Version))
}

// Position returns the key below which rows may still be visible.
func (v *Resolver) Position() events.Key {
	if !v.AllVersions && v.Replaced() {
		return v.last.Floor()
	}
	return v.last
}

// End returns the key to go on below, once the next row is known to begin another group.
func (v *Resolver) End() events.Key {
	if v.AllVersions {
		return v.last
	}
	return v.last.Floor()
}

// Merge combines the answers that several stores gave to one Read. It takes its Store from the first.
func Merge(limit int, parts ...Slice) Slice {
	if len(parts) == 1 && len(parts[0].Rows) <= limit {
		return parts[0]
	}
	var merged Slice
	var horizon *Row // below this row, some part may hold rows that it has not returned
	for _, part := range parts {
		merged.Rows = append(merged.Rows, part.Rows...)
		if merged.Store == "" {
			merged.Store = part.Store
		}
		if part.More {
			if last := &part.Rows[len(part.Rows)-1]; horizon == nil || last.Key.Compare(horizon.Key) > 0 {
				horizon = last
			}
		}
	}
	slices.SortStableFunc(merged.Rows, func(a, b Row) int { return b.Key.Compare(a.Key) })
	rows := DropDuplicates(merged.Rows)
	end := min(limit, len(rows))
	for horizon != nil && end > 0 && rows[end-1].Key.Compare(horizon.Key) < 0 {
		end--
	}
	merged.Rows = rows[:end]
	merged.More = horizon != nil || end < len(rows)
	return merged
}

// DropDuplicates keeps one row of each key, an intact one if there is any. It changes rows, which must be sorted.
func DropDuplicates(rows []Row) []Row {
	kept := rows[:min(1, len(rows))]
	for _, row := range rows[len(kept):] {
		last := &kept[len(kept)-1]
		if last.Key != row.Key {
			kept = append(kept, row)
		} else if *last != row && row.Intact() {
			*last = row
		}
	}
	return kept
}
