package cassandra

import (
	"context"
	"encoding/binary"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/crossfade/crossfade/repository"
)

// emptyStore counts the reads of one user.
type emptyStore struct {
	repository.ReadWriter
	reads atomic.Int64
}

func (e *emptyStore) Read(_ context.Context, partition repository.Partition, _ repository.Range) (repository.Slice, error) {
	if partition == repository.History("u") {
		e.reads.Add(1)
	}
	return repository.Slice{}, nil
}

// The server fails a read that meets more than 100,000 tombstones.
func TestFinishedCorrectionsFailNoLaterSweep(t *testing.T) {
	table, store := sharedStore(t).Table(), &emptyStore{}
	_ = table.Remove(t.Context(), repository.Address{Family: "bookmarks"}, repository.NotesAddress.Family) // of other tests
	made := string(binary.BigEndian.AppendUint64(nil, uint64(time.Now().Add(-time.Hour).UnixMicro())))
	notes := make([]repository.Cell, 100_001)
	for i := range notes {
		notes[i] = repository.Cell{Field: made + "u\xff" + strconv.Itoa(i), Value: []byte{1, 0, 0, 0, 0, 0, 0, 0, 2}}
	}
	must(t, table.Set(t.Context(), repository.NotesAddress, notes, 0))
	for range 2 {
		must(t, repository.New(store, table, repository.Schema{}).Sweep(t.Context()))
		if reads := store.reads.Load(); reads != 1 {
			t.Fatalf("the user's history was read %d times", reads)
		}
	}
}
