package cli

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/phase"
)

// siteFunc is the body of a command that works on a site.
type siteFunc func(ctx context.Context, s *site.Site, state phase.State, args []string) error

// opener brings a site as far as a command needs.
type opener func(*site.Site, context.Context) (phase.State, error)

// checked is the opener of jobs, which need every store.
func checked(s *site.Site, ctx context.Context) (phase.State, error) {
	state, err := s.Open(ctx)
	if err != nil {
		return state, err
	}
	return state, s.CheckAll(ctx, state)
}

// onSite returns a command's RunE. Unless create is set, it does not make a new embedded store.
func (a *App) onSite(open opener, create bool, run siteFunc) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		cfg, err := config.Load(a.configPath)
		if err != nil {
			return err
		}
		if _, err := os.Stat(cfg.Embedded.Path); !create && cfg.MySQL == nil && cfg.Cassandra == nil && errors.Is(err, os.ErrNotExist) {
			return fmt.Errorf("no store is configured, and there is no embedded one at %s: pass --config, or start with `tracker serve` or `tracker import`", cfg.Embedded.Path)
		}
		stores, err := site.OpenStores(cfg)
		if err != nil {
			return err
		}
		defer stores.Close()
		s := site.New(cfg, stores, a.log)
		var state phase.State
		if open != nil {
			if state, err = open(s, cmd.Context()); err != nil {
				return err
			}
		}
		return run(cmd.Context(), s, state, args)
	}
}
