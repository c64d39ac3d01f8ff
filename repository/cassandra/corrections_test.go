package cassandra

import (
	"context"
	"encoding/binary"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/driver"
)

// emptyStore counts the reads of one user.
type emptyStore struct {
	driver.ReadWriter
	reads atomic.Int64
}

func (e *emptyStore) Read(_ context.Context, partition driver.Partition, _ driver.Range) (driver.Slice, error) {
	if partition == driver.History("u") {
		e.reads.Add(1)
	}
	return driver.Slice{}, nil
}

// The server fails a read that meets more than 100,000 tombstones.
func TestFinishedCorrectionsFailNoLaterSweep(t *testing.T) {
	table, store := sharedStore(t).Table(), &emptyStore{}
	_ = table.Remove(t.Context(), driver.Address{Family: "bookmarks"}, family.FormatOneNotes.Name) // of other tests
	made := string(binary.BigEndian.AppendUint64(nil, uint64(time.Now().Add(-time.Hour).UnixMicro())))
	notes := make([]driver.Cell, 100_001)
	for i := range notes {
		notes[i] = driver.Cell{Field: made + "u\xff" + strconv.Itoa(i), Value: []byte{1, 0, 0, 0, 0, 0, 0, 0, 2}}
	}
	must(t, table.Set(t.Context(), family.FormatOneNotes.Row(""), notes, 0))
	for range 2 {
		must(t, repository.New(store, table, driver.Schema{}).Sweep(t.Context()))
		if reads := store.reads.Load(); reads != 1 {
			t.Fatalf("the user's history was read %d times", reads)
		}
	}
}
