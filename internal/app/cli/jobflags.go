package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

// jobFlags holds the flags that all long jobs share.
type jobFlags struct {
	parallel, rate uint
	limits         reconcile.Limits
}

func newJobFlags(cmd *cobra.Command) *jobFlags {
	f := &jobFlags{}
	defaults := reconcile.DefaultLimits
	cmd.Flags().UintVar(&f.parallel, "workers", job.DefaultParallel, "ranges that this process works on at once")
	cmd.Flags().UintVar(&f.rate, "rate", 0, "the most `rows` a second that this process scans (default no limit)")
	cmd.Flags().DurationVar(&f.limits.ReplicaLag, "max-replica-lag", defaults.ReplicaLag, "wait while a replica lags by more; 0 never waits")
	cmd.Flags().DurationVar(&f.limits.Latency, "max-latency", defaults.Latency, "wait while reading one row of a store takes longer; 0 never waits")
	cmd.Flags().Int64Var(&f.limits.TrackerLag, "max-tracker-lag", defaults.TrackerLag, "wait while more Kafka `records` wait for the trackers; 0 never waits")
	return f
}

func (f *jobFlags) worker(s *site.Site, line *statusLine) *reconcile.Worker {
	worker := s.Worker()
	worker.Options = job.Options{Parallel: int(f.parallel), Rate: int64(f.rate), Report: line.jobReporter()}
	worker.Limits = f.limits
	return worker
}

// only returns the filter for --servers and --tables, or nil if both are empty.
func only(s *site.Site, state phase.State, servers, tables []string) (func(driver.Span) bool, error) {
	if len(servers)+len(tables) == 0 {
		return nil, nil
	}
	var knownServers []string
	for _, part := range state.Parts(phase.Server) {
		knownServers = append(knownServers, part.Name)
	}
	for _, name := range servers {
		if !slices.Contains(knownServers, name) {
			return nil, fmt.Errorf("--servers names %q, which is not one of %v", name, knownServers)
		}
	}
	var mapped []config.Table
	if s.Config.MySQL != nil {
		mapped = s.Config.MySQL.Tables
	}
	knownTables := []string{site.OwnTable}
	for _, table := range mapped {
		knownTables = append(knownTables, table.Name)
	}
	for _, name := range tables {
		if !slices.ContainsFunc(knownTables, func(known string) bool { return oldtable.Overlap(known, name) }) {
			return nil, fmt.Errorf("--tables names %q, which is not one of %v", name, knownTables)
		}
	}
	onServer := func(server string) bool { return len(servers) == 0 || slices.Contains(servers, server) }
	isChosen := func(table string) bool {
		return len(tables) == 0 || slices.ContainsFunc(tables, func(name string) bool { return oldtable.Overlap(name, table) })
	}
	hasChosen := func(table config.Table) bool {
		return isChosen(table.Name) && slices.ContainsFunc(table.Servers, onServer)
	}
	if !isChosen(site.OwnTable) && !slices.ContainsFunc(mapped, hasChosen) {
		return nil, fmt.Errorf("no table of %v is mapped on %v", tables, servers)
	}
	return func(span driver.Span) bool {
		if !span.Foreign {
			return onServer(span.Server) && isChosen(site.OwnTable)
		}
		return onServer(span.Server) && isChosen(span.Table)
	}, nil
}
