package embedded

import (
	"encoding/binary"
	"errors"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// prefix encodes two names so that no pair starts with the encoding of another.
func prefix(first, second string, spare int) []byte {
	b := make([]byte, 0, 3+len(first)+len(second)+spare)
	b = append(append(b, byte(len(first))), first...)
	return append(binary.BigEndian.AppendUint16(b, uint16(len(second))), second...)
}

func entryKey(partition driver.Partition, key events.Key) []byte {
	return key.Append(prefix(partition.Index, partition.Value, len(key.ID)+len(key.UserID)+28))
}

func bucketOf(partition driver.Partition) []byte {
	if partition.IsHistory() {
		return eventsBucket
	}
	return lookupsBucket
}

var errDamagedKey = errors.New("embedded store: a key is damaged")

func parseEntryKey(b []byte) (driver.Partition, events.Key, error) {
	valueStart := 1 + int(b[0]) + 2
	if len(b) < valueStart {
		return driver.Partition{}, events.Key{}, errDamagedKey
	}
	keyStart := valueStart + int(binary.BigEndian.Uint16(b[valueStart-2:]))
	key, err := events.ParseKey(b[min(keyStart, len(b)):])
	if err != nil {
		return driver.Partition{}, events.Key{}, errDamagedKey
	}
	return driver.Partition{Index: string(b[1 : valueStart-2]), Value: string(b[valueStart:keyStart])}, key, nil
}

// encodeBody writes whether the row is retracted, the length of its type, its type and its attributes.
func encodeBody(row *driver.Row) []byte {
	b := make([]byte, 2, 2+len(row.Type)+len(row.Attributes.JSON()))
	if b[1] = byte(len(row.Type)); row.Retracted {
		b[0] = 1
	}
	return append(append(b, row.Type...), row.Attributes.JSON()...)
}

func decodeRow(key events.Key, body []byte) driver.Row {
	if len(body) < 2 || len(body) < 2+int(body[1]) {
		return driver.Row{Key: key}
	}
	text := string(body[2:])
	return driver.Row{Key: key, Retracted: body[0] == 1, Type: text[:body[1]], Attributes: events.StoredAttributes(text[body[1]:])}
}
