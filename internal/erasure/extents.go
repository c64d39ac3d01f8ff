package erasure

import (
	"github.com/crossfade/crossfade/repository/driver"
)

// Extents returns what Store.Erase needs to remove those of the entries that the list covers, and never more than it covers.
// It also clears the histories of any further users, which may hold nothing but tombstones.
func Extents(list *List, entries []driver.Entry, userIDs ...string) []driver.Extent {
	if list.IsEmpty() {
		return nil
	}
	var extents []driver.Extent
	seen := map[driver.Extent]bool{}
	add := func(extent driver.Extent) {
		if !seen[extent] {
			seen[extent], extents = true, append(extents, extent)
		}
	}
	for _, entry := range entries {
		if !list.Covers(entry.Key) {
			continue
		}
		if entry.Partition.IsHistory() {
			if through, _ := list.ErasedThrough(entry.Key.UserID); entry.Key.Time <= through {
				add(driver.HistoryExtent(entry.Key.UserID, through))
				continue
			}
		}
		add(driver.EventExtent(entry.Partition, entry.Key))
	}
	for _, userID := range userIDs {
		if through, erased := list.ErasedThrough(userID); erased {
			add(driver.HistoryExtent(userID, through))
		}
	}
	return extents
}

// ErasedThrough is Through without suppression, which may have been lifted by the time that an extent is erased.
func (l *List) ErasedThrough(userID string) (through int64, erased bool) {
	if l.IsEmpty() {
		return 0, false
	}
	through, _, erased = l.find(l.HashUser(userID))
	return through, erased
}
