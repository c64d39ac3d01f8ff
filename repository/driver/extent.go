package driver

import (
	"fmt"
	"math"

	"github.com/crossfade/crossfade/events"
)

// Extent is the entries of a partition with From <= key < Before. Its bounds say nothing of the rows' content.
// In a lookup, both bounds have the same time.
type Extent struct {
	Partition    Partition
	From, Before events.Key
}

// EventExtent holds every version and marker that a partition has with the key's time, id and user.
func EventExtent(partition Partition, key events.Key) Extent {
	return Extent{partition, key.Floor(), key.Ceiling()}
}

// IsOfEvent reports whether the extent is an EventExtent. From then has the event's time, id and user.
func (e Extent) IsOfEvent() bool { return e.From.UserID != "" }

// HistoryExtent holds a user's history up to and including a Unix microsecond.
func HistoryExtent(userID string, through int64) Extent {
	return Extent{History(userID), events.Key{Time: math.MinInt64}, events.Key{Time: min(through, math.MaxInt64-1) + 1}}
}

// GroupExtents checks the argument of an Erase, and returns its extents by kind. It leaves out empty ones.
func GroupExtents(extents []Extent) (lookups, histories []Extent, err error) {
	for _, extent := range extents {
		switch {
		case extent.From.Compare(extent.Before) >= 0:
		case extent.Partition.IsHistory():
			histories = append(histories, extent)
		case extent.From.Time == extent.Before.Time:
			lookups = append(lookups, extent)
		default:
			return nil, nil, fmt.Errorf("%w: an extent in the index %s spans several times", ErrInvalid, extent.Partition.Index)
		}
	}
	return lookups, histories, nil
}
