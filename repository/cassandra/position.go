package cassandra

import (
	"math/bits"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// KeysAt returns the keys that a cursor contains, or none if the cursor is another store's.
func KeysAt(span driver.Span, cursor []byte) (keys []events.Key) {
	at, err := parseCursor(span, cursor)
	if err != nil {
		return nil
	}
	for _, r := range at.Regions {
		// A paging state of protocol 4 starts with the partition and the clustering. The latter has a byte of flags first.
		partition, rest := cutSized(r.State)
		clustering, _ := cutSized(rest)
		last, _ := cutSized(clustering[min(len(clustering), 1):])
		for _, stored := range [][]byte{last, r.Keys.From, r.Keys.Before} {
			key, _, err := events.CutKey(stored)
			if !span.Lookups {
				key.UserID = string(partition)
			}
			if err == nil {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

// cutSized cuts off a value that follows its length, as Cassandra's unsigned vint. It returns nothing if b is too short.
func cutSized(b []byte) (value, rest []byte) {
	if len(b) == 0 {
		return nil, nil
	}
	extra := bits.LeadingZeros8(^b[0])
	if extra > 2 || len(b) <= extra {
		return nil, nil
	}
	size := int(b[0] & (0xff >> extra))
	for _, next := range b[1 : 1+extra] {
		size = size<<8 | int(next)
	}
	if b = b[1+extra:]; size > len(b) {
		return nil, nil
	}
	return b[:size], b[size:]
}
