package site

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/erasure/eraser"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/repository/composite"
)

// Eraser returns a handle on the site's erasures, which is cheap to make. The site must be open.
func (s *Site) Eraser() *eraser.Eraser {
	worker := s.Worker()
	worker.Limits = reconcile.DefaultLimits
	e := &eraser.Eraser{
		Control: s.Control, Stores: s.erasableStores, Schema: s.Schema, Remains: s.cannotErase, CheckConfig: s.checkKnowsKafka,
		Holders: s.holders(), Served: s.servedHolders(), Kept: eraser.Kept{Holder: vanished.Kept{}.Name(), Each: s.keptRows},
		Actor: actor(), Former: s.tables[composite.Old], Pace: worker.Pace(),
		Rollups: eraser.Rollups{
			Mark:  (&rollup.Hook{Table: s.Control.CurrentTable}).Mark,
			InUse: func(ctx context.Context) (bool, error) { return rollup.InUse(ctx, s.Control.CurrentTable()) },
		},
	}
	if s.OldTables != nil {
		e.OldTables = s.erasableTables
	}
	return e
}

var errNoKafka = errors.New("this config has no kafka section, so it cannot reach the dead letters")

// checkKnowsKafka goes by the trackers' leases, since the site's layout does not include Kafka.
func (s *Site) checkKnowsKafka(ctx context.Context) error {
	if s.Config.Kafka != nil {
		return nil
	}
	leases, err := s.Control.Leases(ctx)
	for _, lease := range leases {
		if lease.Kafka {
			return fmt.Errorf("%w: use the config of the tracker %s", errNoKafka, lease.Instance)
		}
	}
	return err
}

// isErasing reports whether some erasure is not done. Those of a one-off copy's source concern only that site.
func (s *Site) isErasing(ctx context.Context) (bool, error) {
	if s.copyTarget != nil {
		return false, nil
	}
	summary, err := s.Eraser().Summary(ctx)
	return summary.Owed+summary.Unswept > 0, err
}

// eraserTasks finish the erasures that were asked for over HTTP, or that a command has left.
func (s *Session) eraserTasks() []periodic.Task {
	e := s.Eraser()
	task := func(name string, work func(context.Context) error) periodic.Task {
		return periodic.Task{Interval: time.Second, AfterFailure: 3 * time.Second, Report: periodic.Warner(s.Log, name), Do: func(ctx context.Context) error {
			if s.Member.ControlProblem() != nil || s.Member.State().Erasures == 0 {
				return nil
			}
			if err := work(ctx); !errors.Is(err, errNoKafka) { // the trackers that have Kafka do the work
				return err
			}
			return nil
		}}
	}
	tasks := []periodic.Task{task("an erasure", e.Advance), task("the sweep for erased users", e.Sweep)}
	if s.unlistPostponed != nil {
		unlisting := task("the unlisting of emptied buckets", s.unlistPostponed)
		unlisting.Interval, unlisting.AfterFailure = 10*time.Minute, 10*time.Minute
		tasks = append(tasks, unlisting)
	}
	return tasks
}

// erasableStores includes the stores that the phase does not write, since they may hold rows from another phase.
func (s *Site) erasableStores(state phase.State) (stores []eraser.Store) {
	if own := s.Unfiltered.Own; own != nil {
		store := eraser.Store{Place: own.Name(), Store: own, Side: composite.Old, Complete: state.Authority() == composite.Old}
		if s.Config.MySQL == nil && !s.Embedded {
			store.Place = "mysql" // a stand-in
		}
		if state.Retired {
			store.Check = func(ctx context.Context) error {
				if err := control.ProbeRead(ctx, own); err != nil {
					return fmt.Errorf("%w; if the retired MySQL is gone for good, take it out of the config", err)
				}
				return nil
			}
		}
		stores = append(stores, store)
	}
	if len(state.Parts(phase.Keyspace)) == 0 {
		return stores
	}
	keyspace := eraser.Store{Place: "cassandra", Store: s.Unfiltered.Sides[composite.New], Side: composite.New, Complete: state.Authority() == composite.New}
	keyspace.Check = func(ctx context.Context) error {
		if keyspace.Store == nil {
			return errors.New("the site has a keyspace, but this config has no cassandra section")
		}
		return s.Control.CheckKeyspace(ctx, state)
	}
	if len(state.Pods) == 0 || s.Unfiltered.Pod == nil {
		return append(stores, keyspace)
	}
	for _, pod := range state.Pods {
		store := keyspace
		store.Place, store.Store = "cassandra pod "+pod.Name, s.Unfiltered.Pod(pod.Name)
		store.Complete = keyspace.Complete && pod.Stage == phase.Serving
		stores = append(stores, store)
	}
	return stores
}

func (s *Site) erasableTables(ctx context.Context) (tables []eraser.OldTable, _ error) {
	for _, database := range s.databases {
		found, err := database.Candidates(ctx)
		if err != nil {
			return nil, err
		}
		for _, table := range found {
			tables = append(tables, table)
		}
	}
	return tables, nil
}

// cannotErase says where an erased user's data may stay.
func (s *Site) cannotErase(state phase.State) (remains []string) {
	if kafka := s.Config.Kafka; kafka != nil {
		remains = append(remains,
			"Records in Kafka's topics ("+strings.Join(kafka.Topics, ", ")+"), until their retention passes. Trackers drop them if they are read again.",
			"Dead letters that are too malformed to name a user. Erased ones cannot be read, but stay on the brokers' disks until their segment file is deleted.")
	}
	if len(s.Config.Rollups) > 0 {
		remains = append(remains, "Counts, and keys other than the ids, in buckets of rollups that have outlived their events.")
	}
	if s.Embedded {
		remains = append(remains, "The ids in this request, in free pages of the embedded file, until those are used again or the next erasure overwrites them.")
	}
	if s.Config.MySQL != nil {
		remains = append(remains, "MySQL's binary logs, until they expire, and its free pages, until they are used again.")
	}
	if len(state.Parts(phase.Keyspace)) > 0 {
		remains = append(remains, "Cassandra's files, until compaction. The markers of the deletion hold the ids and indexed values, until a compaction after gc_grace_seconds.")
	}
	if state.Retired {
		remains = append(remains, "Whatever is left on the retired MySQL servers in old tables, or in Crossfade's tables if the config no longer names the servers.")
	}
	isDropped := func(part phase.Part) bool { return part.Stage == phase.Dropped && part.Kind != phase.Index }
	if slices.ContainsFunc(state.Layout.Parts, isDropped) {
		remains = append(remains, "Whatever is left in the keyspaces, pods and old tables that were taken out of the site.")
	}
	return append(remains, "Exports and backups. A restored backup of the events stays hidden, and `verifier run --repair` removes the rows again.")
}
