package cache

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/crossfade/crossfade/repository/driver"
)

// format is the first byte of every cell.
const format = 1

var errDamaged = errors.New("a cell of the cache is damaged")

// appendCell adds a cell's format and numbers.
func appendCell(b []byte, numbers ...int64) []byte {
	b = append(b, format)
	for _, n := range numbers {
		b = binary.AppendVarint(b, n)
	}
	return b
}

// readCell undoes appendCell, and returns what follows.
func readCell(b []byte, numbers ...*int64) (rest []byte, err error) {
	if len(b) == 0 {
		return nil, errDamaged
	} else if b[0] > format {
		return nil, fmt.Errorf("%w: the cache has format %d, so upgrade Crossfade", driver.ErrNewerFormat, b[0])
	}
	b = b[1:]
	for _, n := range numbers {
		var size int
		if *n, size = binary.Varint(b); size <= 0 {
			return nil, errDamaged
		}
		b = b[size:]
	}
	return b, nil
}
