package repository

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

const cursorFormat = 1

// encodeCursor writes a format byte, the key to go on below, and a checksum that ties them to the partition.
func encodeCursor(partition driver.Partition, position events.Key) string {
	return base64.RawURLEncoding.EncodeToString(sealCursor(partition, position.Append([]byte{cursorFormat})))
}

func sealCursor(partition driver.Partition, body []byte) []byte {
	sum := crc32.ChecksumIEEE([]byte(partition.Index + "/" + partition.Value))
	return binary.BigEndian.AppendUint32(body, crc32.Update(sum, crc32.IEEETable, body))
}

func decodeCursor(partition driver.Partition, cursor string) (events.Key, error) {
	raw, err := base64.RawURLEncoding.DecodeString(cursor)
	if end := len(raw) - crc32.Size; err == nil && end > 0 && raw[0] == cursorFormat && bytes.Equal(raw, sealCursor(partition, raw[:end:end])) {
		if position, err := events.ParseKey(raw[1:end]); err == nil {
			return position, nil
		}
	}
	return events.Key{}, fmt.Errorf("%w: the cursor is not a `next` that this user or lookup value returned", ErrInvalid)
}
