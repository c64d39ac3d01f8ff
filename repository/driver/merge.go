package driver

import "slices"

// Merge combines the answers that several stores gave to one Read. It takes its Store from the first.
func Merge(limit int, parts ...Slice) Slice {
	if len(parts) == 1 && len(parts[0].Rows) <= limit {
		return parts[0]
	}
	var merged Slice
	var horizon *Row // below this row, some part may hold rows that it has not shown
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
	rows := merged.Rows[:0]
	merged.More = horizon != nil
	for _, row := range merged.Rows {
		if n := len(rows); n > 0 && rows[n-1].Key == row.Key {
			if rows[n-1] != row && row.Intact() {
				rows[n-1] = row
			}
			continue
		}
		if len(rows) == limit || (horizon != nil && row.Key.Compare(horizon.Key) < 0) {
			merged.More = true
			break
		}
		rows = append(rows, row)
	}
	merged.Rows = rows
	return merged
}
