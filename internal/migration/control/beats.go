package control

import "time"

// Beats tells by this process's clock alone for how long the counters of others have stood still.
type Beats[K comparable] map[K]sighting

type sighting struct {
	beat int64
	at   time.Time
}

// StillSince takes in a counter that was just read, and returns when it was first seen at that value.
func (b Beats[K]) StillSince(key K, beat int64) time.Time {
	if seen, known := b[key]; !known || seen.beat != beat {
		b[key] = sighting{beat, time.Now()}
	}
	return b[key].at
}
