package embedded

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

func TestEraseLeavesNoTextInTheFile(t *testing.T) {
	const users, secret = 60, "secret"
	path := filepath.Join(t.TempDir(), "store.db")
	store := open(t, path)
	extents := make([][]driver.Extent, users)
	for i := range users {
		text := strings.Repeat(secret, i*i)
		gone := repotest.Batch(repotest.Event(fmt.Sprint(i, secret), "e", 0, `{"click":"%s%d","text":%q}`, secret, i, text))
		testenv.Must(t, store.Put(t.Context(), gone))
		testenv.Must(t, store.Put(t.Context(), repotest.Batch(repotest.Event(fmt.Sprint(i), "e", 0, `{"click":"kept","text":"%0*d"}`, i*100, 0))))
		for _, entry := range gone.Entries {
			extents[i] = append(extents[i], driver.EventExtent(entry.Partition, entry.Key))
		}
	}
	readKept := func(s *Store) {
		slice, err := s.Read(t.Context(), driver.Lookup("click", "kept"), driver.Everything(users))
		if err != nil || len(slice.Rows) != users || !slice.Rows[0].Intact() {
			t.Errorf("got %d rows, %v", len(slice.Rows), err)
		}
	}
	var group sync.WaitGroup
	for _, some := range extents {
		group.Go(func() { readKept(store) })
		testenv.Must(t, store.Erase(t.Context(), some))
	}
	group.Wait()
	testenv.Must(t, store.Close())

	content, err := os.ReadFile(path)
	testenv.Must(t, err)
	if n := bytes.Count(content, []byte(secret)); n > 0 {
		t.Errorf("the file has the text %d times", n)
	}
	readKept(open(t, path))
}
