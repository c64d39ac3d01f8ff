package repository_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/embedded"
)

// A click is stored and then corrected. The history and the lookups show only the correction.
func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()
	store, err := embedded.Open(filepath.Join(dir, "events.db"))
	check(err)
	defer store.Close()

	ctx := context.Background()
	repo := repository.New(store, store.Table(), repository.Schema{Indexes: []repository.Index{{Name: "campaign", Field: "campaign_id"}}})

	click := events.Event{ID: "e-1", UserID: "u-42", Time: time.Date(2027, 1, 2, 10, 0, 0, 0, time.UTC), Type: "click", Version: 1}
	click.Attributes, err = events.ParseAttributes([]byte(`{"campaign_id": 17}`))
	check(err)
	check(repo.Write(ctx, []events.Event{click}))

	click.Version = 2
	click.Attributes, err = events.ParseAttributes([]byte(`{"campaign_id": 18}`))
	check(err)
	check(repo.Write(ctx, []events.Event{click}))

	for query := (repository.Query{}); ; {
		page, err := repo.History(ctx, "u-42", query)
		check(err)
		for _, event := range page.Events {
			fmt.Println(event.ID, "version", event.Version, event.Attributes.JSON())
		}
		query.Cursor = page.Next
		if query.Cursor == "" {
			break
		}
	}
	for _, campaign := range []string{"17", "18"} {
		page, err := repo.Lookup(ctx, "campaign", campaign, repository.Query{})
		check(err)
		fmt.Println("campaign", campaign, "has", len(page.Events))
	}
	// Output:
	// e-1 version 2 {"campaign_id":18}
	// campaign 17 has 0
	// campaign 18 has 1
}
