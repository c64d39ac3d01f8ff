package repository_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

// clockedTable is a table on a server with a clock of its own.
type clockedTable struct {
	driver.Table
	now time.Time
}

func (t clockedTable) Now(context.Context) (time.Time, error) { return t.now, nil }

// A note that a writer dated by its own wrong clock would lie where no other process looks.
func TestNotesAreDatedByTheirServer(t *testing.T) {
	store, _ := open(t)
	day := time.Now().AddDate(-5, 0, 0).Truncate(24 * time.Hour)
	table := clockedTable{store.Table(), day.Add(time.Hour)}
	correction := repotest.Version(2, repotest.Event("u", "e", 0, `{}`))
	testenv.Must(t, repository.New(store, table, repotest.Schema).Write(t.Context(), []events.Event{correction}))
	cells, err := table.Slice(t.Context(), driver.Address{Family: "corrected", Key: fmt.Sprint(day.Unix())}, "", 10)
	if err != nil || len(cells) == 0 {
		t.Fatalf("the server's day has no note: %v", err)
	}
}
