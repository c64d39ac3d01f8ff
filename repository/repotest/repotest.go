// Package repotest holds the conformance suite that every back end passes, and a store that fails on request.
package repotest

import (
	"crypto/rand"
	"fmt"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// Schema is what the suite indexes. A back end with time buckets should give them to "campaign".
var Schema = driver.Schema{Indexes: []driver.Index{{Name: "click", Field: "click"}, {Name: "campaign", Field: "campaign"}}}

// Run tests a back end. The store that open returns may hold other data, and may be the same one each time.
func Run(t *testing.T, open func(*testing.T) driver.Backend) {
	t.Run("store", func(t *testing.T) { runStore(t, open(t)) })
	t.Run("table", func(t *testing.T) { runTable(t, open(t).Table()) })
	t.Run("repository", func(t *testing.T) {
		backend := open(t)
		RunRepository(t, backend, backend.Table())
	})
}

// Base is the time from which Event counts.
var Base = time.Date(2026, 12, 1, 0, 0, 0, 0, time.UTC)

// Event returns a first version. Its attributes are a JSON object with the verbs of fmt.Sprintf.
func Event(userID, id string, after time.Duration, attributes string, args ...any) events.Event {
	parsed, err := events.ParseAttributes(fmt.Appendf(nil, attributes, args...))
	if err != nil {
		panic(err)
	}
	return events.Event{ID: id, UserID: userID, Time: Base.Add(after), Type: "click", Version: 1, Attributes: parsed}
}

// Version returns event with another version.
func Version(version int64, event events.Event) events.Event {
	event.Version = version
	return event
}

// Batch returns the write that stores the events under Schema.
func Batch(list ...events.Event) driver.Batch {
	rows := make([]driver.Row, len(list))
	for i := range list {
		rows[i] = driver.NewRow(&list[i])
	}
	return Schema.Batch(rows)
}

// Eventually waits until check returns nil.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(time.Minute)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func unique() string { return rand.Text()[:12] }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
