package repository_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/embedded"
	"github.com/crossfade/crossfade/repository/repotest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var must = testenv.Must

func open(t *testing.T) (*repotest.Faulty, *repository.Repository) {
	file, err := embedded.Open(filepath.Join(t.TempDir(), "store.db"))
	must(t, err)
	t.Cleanup(func() { _ = file.Close() })
	store := &repotest.Faulty{Backend: file}
	return store, repository.New(store, store.Table(), repotest.Schema)
}

func write(t *testing.T, repo *repository.Repository, list ...events.Event) {
	t.Helper()
	must(t, repo.Write(t.Context(), list))
}

func expect(t *testing.T, repo *repository.Repository, index, value string, want ...events.Event) {
	t.Helper()
	if got := repotest.Pages(t, repo, index, value, repository.Query{}); !slices.Equal(got, want) {
		t.Fatalf("index %q, value %q:\n got %v\nwant %v", index, value, got, want)
	}
}

var (
	first  = repotest.Event("u", "e", time.Hour, `{"click":"old"}`)
	second = repotest.Version(2, repotest.Event("u", "e", 0, `{"click":"new"}`))
)

func TestAFirstVersionNeverReadsAndALookupReadsOnce(t *testing.T) {
	store, repo := open(t)
	write(t, repo, first, second)
	store.Reads.Store(0)
	other := repotest.Event("u", "other", 0, `{"click":"other"}`)
	write(t, repo, other)
	if reads := store.Reads.Load(); reads != 0 {
		t.Errorf("a write made %d reads", reads)
	}
	expect(t, repo, "click", "other", other)
	if reads := store.Reads.Load(); reads != 1 {
		t.Errorf("a lookup made %d reads", reads)
	}
}

func TestARequestExaminesABoundedNumberOfRows(t *testing.T) {
	_, repo := open(t)
	list := make([]events.Event, 25_000)
	for i := range list {
		list[i] = repotest.Event("u", fmt.Sprint(i), -time.Duration(i)*time.Second, `{}`)
	}
	near, far := &list[10], &list[len(list)-1]
	near.Type, far.Type = "view", "view"
	write(t, repo, list...)
	query := repository.Query{Type: "view"}
	for _, want := range []*events.Event{near, far} {
		page, err := repo.History(t.Context(), "u", query)
		if err != nil || !slices.Equal(page.Events, []events.Event{*want}) || (page.Next == "") != (want == far) {
			t.Fatalf("%+v: %v", page, err)
		}
		query.Cursor = page.Next
	}
}

func TestARetryFinishesACorrectionWhoseMarkersWereTorn(t *testing.T) {
	store, repo := open(t)
	write(t, repo, first)
	marker := driver.NewRow(&first)
	marker.Key.Marker = true
	store.Set(repotest.Torn)
	if err := store.Put(t.Context(), repotest.Schema.Batch([]driver.Row{marker})); !errors.Is(err, repotest.ErrInjected) {
		t.Fatal(err)
	}
	store.Set(repotest.Healthy)
	write(t, repo, second)
	expect(t, repo, "click", "old")
}

// maintain returns another process's repository on the store, which runs Maintain until the test ends.
func maintain(t *testing.T, store *repotest.Faulty, report func(error)) *repository.Repository {
	repo := repository.New(store, store.Table(), repotest.Schema)
	ctx, cancel := context.WithCancel(t.Context())
	go repo.Maintain(ctx, report)
	t.Cleanup(func() { cancel(); synctest.Wait() })
	synctest.Wait()
	return repo
}

func TestMaintainSettlesAcrossRepositories(t *testing.T) {
	for _, delay := range []time.Duration{0, 5 * time.Second, 2 * time.Minute} {
		t.Run(fmt.Sprint("the first version comes after ", delay), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store, early := open(t)
				late := maintain(t, store, func(err error) { t.Error(err) })
				write(t, early, second)
				time.Sleep(delay)
				write(t, late, first)
				expect(t, early, "", "u", second)
				expect(t, early, "click", "old")
			})
		})
	}
}

func TestAnIndexThatIsBeingBuiltRefusesLookups(t *testing.T) {
	_, repo := open(t)
	repo.SetSchema(repository.Schema{Indexes: []repository.Index{{Name: "click", Field: "click", Building: true}}})
	write(t, repo, first)
	if _, err := repo.Lookup(t.Context(), "click", "old", repository.Query{}); !errors.Is(err, repository.ErrIndexNotBuilt) {
		t.Error(err)
	}
	repo.SetSchema(repotest.Schema)
	expect(t, repo, "click", "old", first)
}
