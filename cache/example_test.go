package cache_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/crossfade/crossfade/cache"
	"github.com/crossfade/crossfade/repository/embedded"
)

func Example() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer func() { _ = os.RemoveAll(dir) }()
	store, err := embedded.Open(filepath.Join(dir, "crossfade.db"))
	check(err)
	defer store.Close()

	budgets := map[string]string{"17": "1200"} // stands for a database
	campaigns, err := cache.New(store.Table(), cache.Options{
		Name: "campaigns", TTL: 10 * time.Minute, MaxEntries: 100_000,
		Load: func(_ context.Context, key string) ([]byte, bool, error) {
			budget, found := budgets[key]
			return []byte(budget), found, nil
		},
	})
	check(err)
	defer campaigns.Close()

	ctx := context.Background()
	show := func() {
		result, err := campaigns.Get(ctx, "17")
		check(err)
		fmt.Printf("%s hit=%t\n", result.Value, result.Hit)
	}
	show()
	show()
	budgets["17"] = "900"
	check(campaigns.Delete(ctx, "17"))
	show()
	// Output:
	// 1200 hit=false
	// 1200 hit=true
	// 900 hit=false
}
