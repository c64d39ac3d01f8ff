// Command library stores an event in Cassandra and reads it back, with no tracker.
// Give it a keyspace of its own: a program that writes to a site's would bypass the phases.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/cassandra"
)

func main() {
	hosts := flag.String("hosts", "127.0.0.1:9042", "Cassandra's addresses, with commas between them")
	keyspace := flag.String("keyspace", "crossfade_example", "the keyspace, which is created if it is missing")
	flag.Parse()
	if err := run(context.Background(), cassandra.Options{Hosts: strings.Split(*hosts, ","), Keyspace: *keyspace}); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, options cassandra.Options) error {
	store, err := cassandra.Open(options) // or mysql.Open, or embedded.Open
	if err != nil {
		return err
	}
	defer store.Close()
	if err := store.Init(ctx); err != nil {
		return err
	}
	repo := repository.New(store, store.Table(), repository.Schema{Indexes: []repository.Index{{Name: "campaign", Field: "campaign_id"}}})

	click := events.Event{ID: "e-1", UserID: "u-42", Time: time.Date(2027, 1, 2, 10, 0, 0, 0, time.UTC), Type: "click", Version: 1}
	if click.Attributes, err = events.ParseAttributes([]byte(`{"campaign_id": 17}`)); err != nil {
		return err
	}
	if err := repo.Write(ctx, []events.Event{click}); err != nil {
		return err
	}

	for query := (repository.Query{}); ; {
		page, err := repo.Lookup(ctx, "campaign", "17", query)
		if err != nil {
			return err
		}
		for _, event := range page.Events {
			fmt.Println(event.UserID, event.Type, event.Attributes.JSON())
		}
		query.Cursor = page.Next
		if query.Cursor == "" {
			return nil
		}
	}
}
