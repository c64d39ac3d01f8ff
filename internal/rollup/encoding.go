package rollup

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/crossfade/crossfade/repository"
)

// format is the first byte of every mark, head, page and listing. The rest is msgpack, with structs as arrays.
const format = 1

func encode[T any](value *T) []byte {
	b := bytes.NewBuffer([]byte{format})
	encoder := msgpack.NewEncoder(b)
	encoder.UseArrayEncodedStructs(true)
	encoder.UseCompactInts(true)
	_ = encoder.Encode(value) // these types hold only numbers, text and lists
	return b.Bytes()
}

var errDamaged = errors.New("a stored part of the rollup is damaged, and under a new name it would be built afresh")

// decode returns the zero value for a cell that does not exist.
func decode[T any](stored []byte) (value T, err error) {
	if len(stored) == 0 {
		return value, nil
	}
	if stored[0] > format {
		return value, fmt.Errorf("%w: a rollup has format %d, so upgrade Crossfade", repository.ErrNewerFormat, stored[0])
	}
	if err := msgpack.Unmarshal(stored[1:], &value); err != nil {
		return value, fmt.Errorf("%w: %w", errDamaged, err)
	}
	return value, nil
}
