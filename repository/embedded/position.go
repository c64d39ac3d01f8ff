package embedded

import "github.com/crossfade/crossfade/events"

// KeysAt returns the key that a cursor contains, or none if the cursor is another store's.
func KeysAt(cursor []byte) []events.Key {
	if len(cursor) == 0 {
		return nil
	}
	_, key, err := parseEntryKey(cursor)
	if err != nil {
		return nil
	}
	return []events.Key{key}
}
