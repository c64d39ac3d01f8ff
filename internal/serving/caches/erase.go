package caches

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/cache"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/repository/driver"
)

// Holder has the entries whose key is a user's id. No other entry can be tied to a user, so those end with their TTL.
type Holder struct {
	Configs []config.Cache
	Table   driver.Table
}

// Name implements erasure.Holder.
func (Holder) Name() string { return "cache entries" }

// Find implements erasure.Holder.
func (h Holder) Find(ctx context.Context, userIDs []string, visit func(erasure.Held) error) error {
	var mu sync.Mutex
	return h.each(ctx, userIDs, func(_ context.Context, c named, userID string, value []byte) error {
		mu.Lock()
		defer mu.Unlock()
		return visit(erasure.NewHeld(userID, map[string]string{"cache": c.config.Name, "value": string(value)}))
	})
}

// Erase implements erasure.Holder.
func (h Holder) Erase(ctx context.Context, _ *erasure.List, userIDs []string) (removed int64, err error) {
	var mu sync.Mutex
	err = h.each(ctx, userIDs, func(ctx context.Context, c named, userID string, _ []byte) error {
		if err := c.Delete(ctx, userID); err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		removed++
		return nil
	})
	return removed, err
}

// each visits only the entries that exist, since a deletion stores its key for a while.
func (h Holder) each(ctx context.Context, userIDs []string, visit func(context.Context, named, string, []byte) error) error {
	if len(userIDs) == 0 {
		return nil
	}
	for _, cfg := range h.Configs {
		options := cache.Options{Name: cfg.Name, TTL: time.Duration(cfg.TTL), MaxEntries: cfg.MaxEntries, Log: slog.New(slog.DiscardHandler)}
		c, err := cache.New(h.Table, options)
		if err != nil {
			return err
		}
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(8)
		for _, userID := range userIDs {
			group.Go(func() error {
				value, stored, err := c.Peek(ctx, userID)
				if err != nil || !stored {
					return err
				}
				return visit(ctx, named{c, cfg}, userID, value)
			})
		}
		if err := errors.Join(group.Wait(), c.Close()); err != nil {
			return fmt.Errorf("cache %s: %w", cfg.Name, err)
		}
	}
	return nil
}
