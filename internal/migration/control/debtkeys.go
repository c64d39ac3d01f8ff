package control

import (
	"context"
	"crypto/rand"
	"slices"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

var chunksAddress = family.DebtKeys.Row("")

const (
	// maxKeys and maxChunks bound what one debt lists.
	maxKeys, maxChunks = 500_000, 1000
	// inlineBytes bounds the keys in the debt's own document, which each missed write stores again.
	inlineBytes = 16 << 10
	chunkKeys   = 2000
)

// keyList is encoded keys, one after the other.
type keyList []byte

func (l keyList) parse() (keys []events.Key, err error) {
	for len(l) > 0 {
		var key events.Key
		if key, l, err = events.CutKey(l); err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	return keys, nil
}

// chunk names a keyList in a cell of its own. That is stored before a debt lists it, and removed only once it is paid.
type chunk struct {
	Field string `json:"field"`
	Keys  int    `json:"keys"`
}

// room returns about how many more keys the debt may list.
func (d debt) room() int {
	if len(d.Chunks) >= maxChunks {
		return 0
	}
	room := maxKeys
	for _, c := range d.Chunks {
		room -= c.Keys
	}
	return room
}

// spill moves the debt's own keys to chunks if they have become too many.
func (d debt) spill(ctx context.Context, table driver.Table) (debt, error) {
	if len(d.Keys) <= inlineBytes {
		return d, nil
	}
	keys, err := d.Keys.parse()
	if err != nil {
		return d, err
	}
	d.Keys, d.Chunks = nil, slices.Clone(d.Chunks)
	var cells []driver.Cell
	for some := range slices.Chunk(keys, chunkKeys) {
		var list keyList
		for _, key := range some {
			list = key.Append(list)
		}
		cell := driver.Cell{Field: rand.Text()}
		if cell.Value, err = document.Encode(list); err != nil {
			return d, err
		}
		cells = append(cells, cell)
		d.Chunks = append(d.Chunks, chunk{cell.Field, len(some)})
	}
	return d, table.Set(ctx, chunksAddress, cells, 0)
}
