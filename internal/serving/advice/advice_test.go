package advice

import (
	"errors"
	"fmt"
	"testing"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/corrections"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/driver"
)

func TestEachErrorGetsItsCommandOnce(t *testing.T) {
	damaged := driver.Row{Key: events.Key{ID: "e", UserID: "u"}}
	building := repository.New(nil, nil, repository.Schema{Indexes: []repository.Index{{Name: "device", Building: true}}})
	_, notBuilt := building.Lookup(t.Context(), "device", "phone", repository.Query{})
	for _, c := range []struct {
		err  error
		want string
	}{
		{fmt.Errorf("east: %w: 1146", driver.ErrNoTables), "east: store is not initialised, as its tables do not exist: run `migrator init`: 1146"},
		{notBuilt, "device does not cover older events: index is not built yet: `migrator backfill` builds it"},
		{
			errors.Join(damaged.Readable("mysql"), corrections.ErrDamagedNote),
			"event \"e\" of user \"u\" is damaged in mysql: its content does not match its digest: run `verifier run --repair`\n" +
				"a note of a correction is damaged: `verifier run --repair` settles the correction",
		},
		{control.ErrNoState, control.ErrNoState.Error()}, // a site that has lost its state may need a restore instead
	} {
		if got := Add(c.err.Error()); got != c.want || Add(got) != got {
			t.Errorf("got %q and then %q, want %q", got, Add(got), c.want)
		}
	}
}
