package rollup

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// format is the first byte of every mark, head, page and listing. Then comes msgpack, with structs as arrays, and
	// then a CRC-32 of all that, which format 1 lacks.
	format = 2
	// maxFormat is the highest format that any release may use. A higher first byte is damage.
	maxFormat = 31
)

func encode[T any](value *T) []byte {
	b := bytes.NewBuffer([]byte{format})
	encoder := msgpack.NewEncoder(b)
	encoder.UseArrayEncodedStructs(true)
	encoder.UseCompactInts(true)
	_ = encoder.Encode(value) // these types hold only numbers, text and lists
	return binary.BigEndian.AppendUint32(b.Bytes(), crc32.ChecksumIEEE(b.Bytes()))
}

var errDamaged = errors.New("a stored part of the rollup is damaged")

// decode returns the zero value for a cell that does not exist.
func decode[T any](stored []byte) (value T, err error) {
	switch {
	case len(stored) == 0:
		return value, nil
	case stored[0] > format && stored[0] <= maxFormat:
		return value, fmt.Errorf("%w: a rollup has format %d, so upgrade Crossfade", driver.ErrNewerFormat, stored[0])
	case stored[0] != 1 && !checksumHolds(stored):
		return value, fmt.Errorf("%w: its checksum is wrong", errDamaged)
	}
	var decoded T
	if err := msgpack.Unmarshal(stored[1:], &decoded); err != nil {
		return value, fmt.Errorf("%w: %w", errDamaged, err)
	}
	return decoded, nil
}

func checksumHolds(stored []byte) bool {
	end := len(stored) - crc32.Size
	return end > 0 && crc32.ChecksumIEEE(stored[:end]) == binary.BigEndian.Uint32(stored[end:])
}
