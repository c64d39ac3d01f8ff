package site

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/app/setup"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/embedded"
)

// OpenCopy returns a site for a one-off copy of the old tables. A local file stands in for our own MySQL tables, and
// holds the control state. The keyspace gets no site id, so that a site can be started on it afterwards.
func OpenCopy(ctx context.Context, cfg *config.Config, statePath string, log *slog.Logger) (*Site, error) {
	if cfg.MySQL == nil || len(cfg.MySQL.Tables) == 0 || cfg.Cassandra == nil {
		return nil, errors.New("copy needs mysql.tables and cassandra in the config; `migrator check` proposes a mapping for the tables")
	}
	s := New(cfg, &Stores{}, log)
	if err := openCopy(ctx, s, statePath); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func openCopy(ctx context.Context, s *Site, statePath string) error {
	if err := s.openCassandra(s.Config.Cassandra, s.Config.Indexes); err != nil {
		return err
	}
	if err := setup.AdmitCopy(ctx, s.hosts[0], s.layout()); err != nil {
		return err
	}
	s.copyTarget = s.tables[composite.New]
	s.hosts[0].Table, s.tables[composite.New] = nil, nil // the keyspace gets neither a site id nor control state
	if err := s.openEmbedded(composite.Old, statePath); errors.Is(err, embedded.ErrInUse) {
		return fmt.Errorf("another copy is running with the state file %s", statePath)
	} else if err != nil {
		return err
	}
	if err := s.openOldTables(s.Config); err != nil {
		return err
	}
	source := &Stores{}
	if err := source.openMySQL(s.Config.MySQL); err != nil {
		return err
	}
	s.closers = append(s.closers, source)
	sourceTable := source.tables[composite.Old]
	s.copySource = control.New(sourceTable, nil, actor())
	if _, err := s.copySource.State(ctx); errors.Is(err, driver.ErrNotInitialised) {
		s.copySource = nil
	} else if err != nil {
		return fmt.Errorf("look for erased users in crossfade_cells on %s: %w", s.Config.MySQL.Control, err)
	}
	s.filterStores()
	if _, err := s.Init(ctx); err != nil {
		if refusal, ok := errors.AsType[*phase.Refusal](err); ok {
			return phase.Refuse(phase.GateConfig, "correct the config, or name a new file with --state", "%s was made with another config: %s", statePath, refusal.Blockers[0].Reason)
		}
		return err
	}
	if _, err := s.Control.Move(ctx, control.Request{Move: phase.Move{To: phase.At(phase.DualWrite)}}); err != nil {
		return err
	}
	if _, _, err := s.Worker().BuildIndexes(ctx); err != nil {
		return err
	}
	return copyRollups(ctx, s, sourceTable)
}

func (s *Site) erasedInSource(ctx context.Context) (*erasure.List, error) {
	if s.copySource == nil {
		return nil, nil
	}
	return s.copySource.Erasures().Recent(ctx)
}

// copyRollups gives the keyspace the buckets that trackers have kept in the control server, which it only reads.
func copyRollups(ctx context.Context, s *Site, source driver.Table) error {
	if len(s.Config.Rollups) == 0 {
		return nil
	}
	err := rollup.Seed(ctx, source, s.copyTarget)
	if err == nil || errors.Is(err, driver.ErrNotInitialised) {
		return nil
	}
	return fmt.Errorf("copy the rollups from crossfade_cells on %s: %w; if no tracker has run there, leave the rollups out of the copy's config", s.Config.MySQL.Control, err)
}
