package mysql

import (
	"encoding/json"

	"github.com/crossfade/crossfade/events"
)

// KeysAt returns the keys that a span's bounds or a cursor contain, or none if those are another store's.
func KeysAt(position []byte) (keys []events.Key) {
	var b bounds
	if json.Unmarshal(position, &b) != nil {
		return nil
	}
	for _, p := range []*place{b.From, b.Before} {
		if p != nil {
			keys = append(keys, p.Key)
		}
	}
	return keys
}
