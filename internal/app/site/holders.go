package site

import (
	"context"
	"slices"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/analytics/alert"
	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/corrections"
	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/erasure/eraser"
	"github.com/crossfade/crossfade/internal/intake/kafka"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/debt"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/internal/serving/caches"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/cassandra"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/embedded"
	"github.com/crossfade/crossfade/repository/mysql"
)

// holders returns the places beside the stores' entries that may hold users' data. Each covers every table that may
// have been its home, since a move leaves copies behind. Their names are those that package family refers to.
func (s *Site) holders() (holders []erasure.Holder) {
	if s.Config.Kafka != nil {
		holders = append(holders, kafka.Holder{Config: *s.Config.Kafka, Fields: s.Config.Events.Fields, Log: s.Log})
	}
	add := func(tables []driver.Table, holderIn func(driver.Table) erasure.Holder) {
		var copies erasure.Copies
		for _, table := range tables {
			copies = append(copies, holderIn(table))
		}
		if copies != nil {
			holders = append(holders, copies)
		}
	}
	servers, pods := s.serverTables(), s.podTables()
	homes := slices.Clone(servers) // of the control state
	if s.tables[composite.New] != nil {
		homes = append(homes, s.tables[composite.New])
	}
	records := func(table driver.Table) reconcile.Records {
		return reconcile.Records{Table: table, State: s.Control.State, InMySQL: slices.Contains(servers, table), Positions: keysAt}
	}
	add(pods, func(table driver.Table) erasure.Holder { return vanished.Kept{Table: table} })
	add(homes, control.MismatchHolder)
	add(homes, func(table driver.Table) erasure.Holder { return records(table).Quarantine() })
	add(homes, func(table driver.Table) erasure.Holder { return records(table).Suspects() })
	add(homes, func(table driver.Table) erasure.Holder { return records(table).Plans() })
	add(servers, debt.Holder)
	add(slices.Concat(servers, pods), notesHolder)
	holders = append(holders, s.cacheHolders()...)
	return append(holders, s.rollupHolder(), erasure.Unsearchable{Noun: "copies left in MySQL", Remove: s.clearLeftovers})
}

// cacheHolders returns one holder, or none if the site has no cache.
func (s *Site) cacheHolders() []erasure.Holder {
	var copies erasure.Copies
	for _, table := range slices.Concat(s.serverTables(), s.podTables()) {
		copies = append(copies, caches.Holder{Configs: s.Config.Caches, Table: table})
	}
	if len(s.Config.Caches) == 0 || copies == nil {
		return nil
	}
	return []erasure.Holder{copies}
}

// servedHolders returns those that trackers read by a user's id, past the filter.
func (s *Site) servedHolders() []erasure.Holder {
	rollups := s.rollupHolder()
	rollups.AtOnce = true
	return append(s.cacheHolders(), rollups)
}

// keptRows is an eraser.Kept's Each, for every pod.
func (s *Site) keptRows(ctx context.Context, userIDs []string, visit func([]driver.Row) error) error {
	for _, table := range s.podTables() {
		if err := (vanished.Kept{Table: table}).RowsOf(ctx, userIDs, visit); err != nil {
			return err
		}
	}
	return nil
}

// serverTables returns the tables of all MySQL servers, or that of the embedded store.
func (s *Site) serverTables() (tables []driver.Table) {
	for _, h := range s.hosts {
		if h.Kind == phase.Server {
			tables = append(tables, h.Table)
		}
	}
	return tables
}

// podTables returns Cassandra's table as each pod has it.
func (s *Site) podTables() (tables []driver.Table) {
	for _, pod := range s.Pods.Parts() {
		tables = append(tables, s.Pods.Table(pod.Name))
	}
	if tables == nil && s.nearestPod != nil {
		return []driver.Table{s.nearestPod}
	}
	return tables
}

// keysAt asks every back end, since each knows its own positions from the others'.
func keysAt(span driver.Span, position []byte) []events.Key {
	if span.Foreign {
		return nil
	}
	return slices.Concat(mysql.KeysAt(position), cassandra.KeysAt(span, position), embedded.KeysAt(position))
}

func notesHolder(table driver.Table) erasure.Holder {
	remove := func(ctx context.Context, list *erasure.List, _ []string) (int64, error) {
		return corrections.NewNotes(table).Forget(ctx, func(userID string, noted int64) bool {
			erasure.Advanced(ctx)
			through, erased := list.Through(userID)
			return erased && noted <= through
		})
	}
	return erasure.Unsearchable{Noun: "notes of corrections", Remove: remove}
}

func (s *Site) rollupHolder() rollup.Holder {
	isOfUsers := func(name string) bool {
		if i := slices.IndexFunc(s.Config.Indexes, func(index config.Index) bool { return index.Name == name }); i >= 0 {
			name = s.Config.Indexes[i].Field
		}
		return name == "user_id"
	}
	withWorker := func(ctx context.Context, work func(context.Context, *rollup.Worker) error) error {
		return s.WithSession(ctx, "eraser", nil, func(ctx context.Context, session *Session) error {
			session.Rollup.WritersDiedBy = time.Time{} // this process may be a tracker too
			return work(ctx, session.Rollup.NewWorker())
		})
	}
	forget := func(ctx context.Context, name string, keys map[string]bool) error {
		return alert.Forget(ctx, s.Control.CurrentTable(), s.Config.Alerts, name, keys)
	}
	since := func(ctx context.Context) (time.Time, error) {
		left, err := s.Eraser().Summary(ctx)
		requested := slices.DeleteFunc([]time.Time{time.Now(), left.OwedSince, left.UnsweptSince}, time.Time.IsZero)
		return slices.MinFunc(requested, time.Time.Compare), err
	}
	return rollup.Holder{
		Table: s.Control.CurrentTable, IsOfUsers: isOfUsers, WithWorker: withWorker, Since: since, Redact: eraser.Redact,
		Forget: forget, Positions: keysAt,
	}
}

// clearLeftovers removes from MySQL what has moved to Cassandra for good, since no listing there leads to all of its keys.
// It counts nothing, as those cells are not only of erased users.
func (s *Site) clearLeftovers(ctx context.Context, _ *erasure.List, _ []string) (int64, error) {
	state, err := s.Control.State(ctx)
	if err != nil || !state.Retired {
		return 0, err
	}
	for _, haveMoved := range []func(context.Context, driver.Table) (bool, error){rollup.HaveMoved, alert.HaveMoved} {
		if moved, err := haveMoved(ctx, s.Control.CurrentTable()); err != nil {
			return 0, err
		} else if !moved {
			return 0, phase.Refuse(phase.GatePhase, "migrator retire", "the rollups and alerts have not all left MySQL")
		}
	}
	families := []family.Family{
		family.Rollups, family.RollupHeads, family.RollupPages, family.RollupKeys, family.RollupMarks, family.Alerts,
		family.ErasureSweep, family.SweepCheckpoints, // of a sweep that the retirement cut short
	}
	for _, c := range s.Config.Caches {
		families = append(families, family.CacheJournal.Of(c.Name))
	}
	for _, table := range s.serverTables() {
		for _, f := range families {
			if _, err := table.(driver.Clearer).Clear(ctx, f.Name); err != nil {
				return 0, err
			}
		}
	}
	return 0, nil
}
