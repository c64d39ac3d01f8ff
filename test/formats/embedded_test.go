//go:build linux

package formats

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

const embeddedFile = "crossfade.db"

func (f folder) embedded(t *testing.T, dir string) []byte {
	t.Helper()
	packed, err := gzip.NewReader(bytes.NewReader(f.bytes(t, dir+"/store.gz")))
	must(t, err)
	file, err := io.ReadAll(packed)
	must(t, err)
	return file
}

func TestEmbeddedFile(t *testing.T) {
	eachFolder(t, func(t *testing.T, f folder) {
		site := f.newSite(t, rig.Config{})
		site.WriteFile(embeddedFile, f.embedded(t, "embedded"))
		f.play(t, site, "embedded/script.txt")
	})
}

func TestNewerEmbeddedFileIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), embeddedFile)
	must(t, os.WriteFile(path, current.embedded(t, "embedded"), 0o600))
	db, err := bolt.Open(path, 0o600, nil)
	must(t, err)
	must(t, db.Update(func(tx *bolt.Tx) error { return tx.Bucket([]byte("meta")).Put([]byte("format"), []byte{99}) }))
	must(t, db.Close())
	file, err := os.ReadFile(path)
	must(t, err)

	site := current.newSite(t, rig.Config{})
	site.WriteFile(embeddedFile, file)
	site.Try("tracker serve --listen 127.0.0.1:0").Exits(2).Says(embeddedFile, newer, "format 99", "upgrade Crossfade")
	if site.Try("cat "+embeddedFile).Stdout != string(file) {
		t.Fatal("the file was changed")
	}
}

func TestNewerCursorIsRefused(t *testing.T) {
	t.Parallel()
	site := current.newSite(t, rig.Config{})
	site.WriteFile(embeddedFile, current.embedded(t, "embedded"))
	tracker := site.StartTracker("a")
	stored, err := base64.RawURLEncoding.DecodeString(current.cursor(t))
	must(t, err)
	for format, want := range map[byte]int{stored[0]: http.StatusOK, 99: http.StatusBadRequest} {
		body := append([]byte{format}, stored[1:len(stored)-crc32.Size]...)
		sealed := binary.BigEndian.AppendUint32(body, crc32.ChecksumIEEE(append([]byte("/ann"), body...)))
		page := tracker.Page(rig.History("ann"), 1, base64.RawURLEncoding.EncodeToString(sealed))
		if page.Code != want || (want != http.StatusOK && !bytes.Contains(page.Body, []byte("cursor"))) {
			t.Errorf("a cursor of format %d got %s, want status %d", format, page.Response, want)
		}
	}
}

func TestEmbeddedStoreSurvivesKills(t *testing.T) {
	t.Parallel()
	const kills, senders, eventsPerPost = 5, 4, 10
	site := current.newSite(t, rig.Config{})
	for range kills {
		tracker := site.StartTracker("a")
		var sending sync.WaitGroup
		for range senders {
			sending.Go(func() {
				for {
					batch := make([]rig.Event, eventsPerPost)
					for i := range batch {
						batch[i] = site.Ledger.New("", time.Now())
					}
					if response := tracker.Post(batch...); response.Code != http.StatusOK {
						if response.Code != 0 {
							t.Errorf("a POST got %s", response)
						}
						return
					}
					site.Ledger.Acknowledge(batch...)
				}
			})
		}
		enough := site.Ledger.Acknowledged() + 50*eventsPerPost
		testenv.Await(t, "acknowledgements", func() bool { return site.Ledger.Acknowledged() >= enough })
		tracker.Kill()
		sending.Wait()
	}
	exported := rig.Lines[rig.Event](site.Run("tracker export"))
	byUser := map[string][]rig.Event{}
	for _, event := range exported {
		byUser[event.UserID] = append(byUser[event.UserID], event)
	}
	for n := range rig.Users {
		must(t, site.Ledger.Judge(rig.History(rig.User(n)), site.Ledger.Mark(), byUser[rig.User(n)]))
	}
	site.Verify() // the lookups
}

func TestSecondProcessOnAnEmbeddedStore(t *testing.T) {
	t.Parallel()
	site := current.newSite(t, rig.Config{})
	tracker := site.StartTracker("a")
	for _, command := range []string{"tracker serve --listen 127.0.0.1:0", "tracker import late.jsonl"} {
		site.Try(command).Exits(2).Says(embeddedFile, "in use by another process")
	}
	if response := tracker.Post(site.Ledger.New("", time.Now())); response.Code != http.StatusOK {
		t.Fatalf("the first process then answered a POST with %s", response)
	}
}
