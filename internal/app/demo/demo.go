// Package demo tells the story of a migration, on real code and under real traffic.
package demo

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/app/tracker"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/intake/kafka"
	"github.com/crossfade/crossfade/repository/driver"
)

// Options says where the demo runs.
type Options struct {
	// Config names real servers. If it is nil, two temporary embedded stores stand in for them.
	Config *config.Config
	// Keep serves on, under traffic, until the context ends.
	Keep bool
	// Clicks is how many MySQL holds at first, 10,000 if it is 0. The traffic is in proportion.
	Clicks int
	Out    io.Writer
	Log    *slog.Logger
}

// Run runs the demo, and returns an error if any event was lost.
func Run(ctx context.Context, options Options) error {
	dir, err := os.MkdirTemp("", "crossfade-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // a temporary folder
	cfg, err := newConfig(options)
	if err != nil {
		return err
	}
	table := introduce(ctx, options, cfg)
	if table != nil {
		defer table.db.Close()
	}
	s, err := newSite(ctx, options, cfg, table, dir)
	if err != nil {
		return err
	}
	defer s.Close()

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", s.Config.HTTP.Listen)
	if err != nil { // the usual port is taken, and any will do
		if listener, err = new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0"); err != nil {
			return err
		}
	}
	serving, stop := context.WithCancel(ctx)
	defer stop()
	group, serving := errgroup.WithContext(serving)
	group.Go(func() error { return tracker.Serve(serving, s, tracker.Options{Listener: listener}) })
	group.Go(func() error {
		story := &story{site: s, out: options.Out, start: time.Now(), traffic: newTraffic("http://"+listener.Addr().String(), s.Config.Kafka != nil, cmp.Or(options.Clicks, usualClicks))}
		story.shop = apiShop{story.traffic, story.start}
		if table != nil {
			story.shop = table
		}
		if options.Keep {
			fmt.Fprintf(options.Out, "Watch it in the console: %s/\n", story.traffic.url)
		}
		if err := story.tell(serving); err != nil {
			return err
		}
		if options.Keep {
			return story.keep(serving)
		}
		stop()
		return nil
	})
	return group.Wait()
}

func newConfig(options Options) (cfg *config.Config, err error) {
	switch cfg = options.Config; {
	case cfg == nil && options.Keep: // alerts and a cache are added only where somebody will look at them
		cfg, err = config.Parse("showcase.yaml", showcase)
	case cfg == nil:
		cfg = config.Default()
	case cfg.MySQL == nil || cfg.Cassandra == nil:
		err = errors.New("the demo's config needs both mysql and cassandra")
	case cfg.HTTP.TLS != nil || cfg.HTTP.Tokens != nil:
		err = errors.New("the demo's own traffic is plain HTTP, so its config cannot have http.tls or http.tokens")
	}
	if err != nil {
		return nil, err
	}
	if len(cfg.Indexes) == 0 {
		cfg.Indexes = []config.Index{{Name: "click_id", Field: "click_id"}, {Name: "campaign_id", Field: "campaign_id"}}
	}
	cfg.Instance = "demo"
	cfg.Migration.ShadowPercent = 100
	return cfg, addSalesRollup(cfg)
}

// introduce says what is real in this run. It returns nil if the shop cannot have a table whose changes are followed.
func introduce(ctx context.Context, options Options, cfg *config.Config) *tableShop {
	const instead = "So the shop's refund is sent as a correction, and its delete as a retraction."
	if options.Config == nil {
		fmt.Fprintf(options.Out, "Two embedded stores stand in for MySQL and Cassandra, and have no binary log.\n%s\n`make demo` uses real servers, and follows an UPDATE and a DELETE.\n", instead)
		return nil
	}
	table, err := openTableShop(ctx, cfg)
	if err != nil {
		fmt.Fprintf(options.Out, "The binary log cannot be followed: %v\n%s\n", err, instead)
		return nil
	}
	fmt.Fprintf(options.Out, "A shop keeps its orders in its own MySQL table, %s. Crossfade only reads it, and follows the binary log.\n", ordersMapping.Name)
	return table
}

func newSite(ctx context.Context, options Options, cfg *config.Config, table *tableShop, dir string) (_ *site.Site, err error) {
	var stores *site.Stores
	if options.Config == nil {
		stores, err = site.OpenStandIns(filepath.Join(dir, "mysql.db"), filepath.Join(dir, "cassandra.db"))
	} else {
		stores, err = site.OpenStores(cfg)
	}
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = stores.Close()
		}
	}()
	s := site.New(cfg, stores, slog.New(warningsOnly{options.Log.Handler()}))
	if _, err := s.Find(ctx); err == nil {
		return nil, errors.New("these servers already hold a site, and the demo would add events to it and migrate it")
	} else if !errors.Is(err, driver.ErrNotInitialised) {
		return nil, err
	}
	if table != nil {
		if err := table.create(ctx); err != nil {
			return nil, err
		}
	}
	if _, err := s.Init(ctx); err != nil {
		return nil, err
	}
	if cfg.Kafka != nil {
		client, err := kafka.New(*cfg.Kafka, events.Fields{}, s.Log)
		if err != nil {
			return nil, err
		}
		defer client.Close()
		if _, err := client.EnsureTopics(ctx); err != nil {
			return nil, err
		}
	}
	_, err = s.Open(ctx)
	return s, err
}

//go:embed showcase.yaml
var showcase []byte

// warningsOnly keeps the tracker's informational lines out of the demo's output.
type warningsOnly struct{ slog.Handler }

func (warningsOnly) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
