package export

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/corrections"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/embedded"
	"github.com/crossfade/crossfade/repository/repotest"
)

func TestExportEqualsTheHistories(t *testing.T) {
	store, err := embedded.Open(filepath.Join(t.TempDir(), "store.db"))
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	repo := repository.New(store, store.Table(), repotest.Schema)
	users, random := []string{"B", "a", "a ", "aa"}, rand.New(rand.NewPCG(1, 1))
	var list []events.Event
	for range 300 {
		event := repotest.Event(users[random.IntN(4)], fmt.Sprint(random.IntN(40)), time.Duration(random.IntN(5))*time.Hour, `{"n":%d}`, random.IntN(2))
		event.Version, event.Type = 1+random.Int64N(3), []string{"click", "view"}[random.IntN(2)]
		event.Retracted = event.Version > 1 && random.IntN(5) == 0
		list = append(list, event)
	}
	if err := repo.Write(t.Context(), list); err != nil {
		t.Fatal(err)
	}
	for _, q := range []repository.Query{{}, {AllVersions: true}, {Type: "view"}, {From: repotest.Base.Add(time.Hour), To: repotest.Base.Add(3 * time.Hour)}} {
		var got, want bytes.Buffer
		for _, user := range users {
			for _, event := range repotest.Pages(t, repo, "", user, q) {
				want.Write(append(event.AppendJSON(nil), '\n'))
			}
		}
		if err := Write(t.Context(), &got, store, corrections.NewNotes(store.Table()), repotest.Schema, q); err != nil || got.Len() == 0 || got.String() != want.String() {
			t.Errorf("%+v: %v:\n%s\nwant\n%s", q, err, &got, &want)
		}
	}
}

func TestSorterMergesWhatItSpilled(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	s := &sorter{runBytes: 2000}
	defer s.close()
	var got, want []string
	for _, n := range rand.New(rand.NewPCG(2, 2)).Perm(500) {
		user := fmt.Sprintf("%03d", n/2)
		want = append(want, user)
		if err := s.add([]record{{Key: events.Key{UserID: user}, Line: []byte(user)}}); err != nil {
			t.Fatal(err)
		}
	}
	err := s.each(func(r *record) error {
		got = append(got, string(r.Line))
		return nil
	})
	slices.Sort(want)
	if err != nil || len(s.ends) < 10 || !slices.Equal(got, want) {
		t.Fatalf("from %d runs, %v: %v", len(s.ends), err, got)
	}
}
