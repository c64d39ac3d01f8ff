package check

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/repository/cassandra"
)

// keyspace is the check of Cassandra.
type keyspace struct {
	*config.Cassandra
	notes

	survey *cassandra.Survey
	copies int // in all data centres

	hasTables bool
	grace     time.Duration // gc_grace_seconds of events
}

func (k *keyspace) check(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 2*answerTimeout)
	defer cancel()
	switch err := k.connect(ctx); {
	case errors.Is(err, cassandra.ErrPartitioner):
		k.fail("partitioner", "%v", err).fix("use another cluster, as one that holds data cannot change its partitioner")
		return
	case err != nil:
		k.fail("connection", "%v", err).fix("check hosts, username, password and tls in the cassandra section")
		return
	}
	defer k.survey.Close()
	for _, step := range []func(context.Context) error{k.checkNodes, k.checkReplication, k.checkPermissions, k.checkTables, k.checkUpkeep} {
		if err := step(ctx); err != nil {
			k.fail("connection", "%v", err).fix("mend that, and run the check again")
			return
		}
	}
}

func (k *keyspace) connect(ctx context.Context) error {
	encryption, err := k.TLS.Client()
	if err != nil {
		return err
	}
	k.survey, err = cassandra.OpenSurvey(ctx, cassandra.Options{Hosts: k.Hosts, Keyspace: k.Keyspace, Username: k.Username, Password: k.Password, TLS: encryption})
	if err != nil {
		return fmt.Errorf("%s: %w", strings.Join(k.Hosts, ", "), err)
	}
	return nil
}

func (k *keyspace) exists() bool { return k.survey.Keyspace.Copies != nil }

func (k *keyspace) checkNodes(ctx context.Context) error {
	seen := map[string]bool{}
	for _, table := range []string{"local", "peers"} {
		rows := k.survey.Session.Query("SELECT release_version FROM system." + table).WithContext(ctx).Iter()
		for version := ""; rows.Scan(&version); {
			seen[version] = true
		}
		if err := rows.Close(); err != nil {
			return err
		}
	}
	k.ok("connection", "the nodes by data centre are %s", byCentre(k.survey.Nodes))
	switch versions := slices.Sorted(maps.Keys(seen)); {
	case len(versions) > 1:
		k.warn("version", "the nodes run %s", strings.Join(versions, " and ")).fix("finish the upgrade before `migrator init` changes the schema")
	case isOlder(strings.Join(versions, ""), 5, 0):
		k.warn("version", "the nodes run %s, on which Crossfade is not tested", strings.Join(versions, "")).fix("upgrade to Cassandra 5")
	default:
		k.ok("version", "the nodes run %s", versions[0])
	}
	return nil
}

func byCentre(counts map[string]int) string {
	var parts []string
	for _, centre := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s: %d", centre, counts[centre]))
	}
	return "{" + strings.Join(parts, ", ") + "}"
}

func (k *keyspace) checkReplication(context.Context) error {
	local := k.LocalDC
	if centres := slices.Collect(maps.Keys(k.survey.Nodes)); local == "" && len(centres) == 1 {
		local = centres[0]
	}
	if k.survey.Nodes[local] == 0 {
		k.fail("replication", "local_dc must name one of the data centres %s", byCentre(k.survey.Nodes)).fix("set cassandra.local_dc")
		return nil
	}
	if k.exists() {
		k.checkStored()
	}
	copies := k.survey.Keyspace.Copies
	switch {
	case k.exists() && addsPods(copies, k.Replication):
		k.warn("replication", "the config adds pods to the keyspace's %s", byCentre(copies)).fix("run `migrator init` in a pod that has the events")
		copies = k.Replication
	case k.exists() && len(k.Replication) > 0 && !maps.Equal(copies, k.Replication):
		k.fail("replication", "the keyspace has %s, and the config %s", byCentre(copies), byCentre(k.Replication)).
			fix("correct cassandra.replication, or ALTER KEYSPACE and run a full repair")
	case !k.exists() && len(k.Replication) > 0:
		copies = k.Replication
	case !k.exists():
		copies = map[string]int{local: min(3, k.survey.Nodes[local])}
	}
	fits := true
	for centre, n := range copies {
		k.copies += n
		fits = fits && n <= k.survey.Nodes[centre]
	}
	switch {
	case !fits || copies[local] == 0:
		k.fail("replication", "%s does not fit the nodes %s, of which %s is local", byCentre(copies), byCentre(k.survey.Nodes), local).
			fix("give the local data centre replicas, and none more than it has nodes")
	case copies[local] < 3:
		k.warn("replication", "with %s, reads and writes fail while one node is down, and a single copy is lost with its disk", byCentre(copies)).
			fix("for production, use 3 replicas on 3 or more nodes")
	default:
		k.ok("replication", "%s outlasts the loss of a node", byCentre(copies))
	}
	k.checkCommitLog(k.survey.CommitLogSync, copies[local])
	return nil
}

// addsPods reports whether the wanted replication differs from the stored one only by more data centres.
func addsPods(stored, wanted map[string]int) bool {
	kept := maps.Clone(wanted)
	maps.DeleteFunc(kept, func(centre string, _ int) bool { return stored[centre] == 0 })
	return len(wanted) > len(stored) && maps.Equal(kept, stored)
}

// checkCommitLog considers only the local replicas, since a write waits for no others.
func (k *keyspace) checkCommitLog(sync string, localCopies int) {
	if sync == "periodic" && localCopies == 1 {
		k.warn("durability", "with a single replica and commitlog_sync: periodic, a crash can lose the last seconds of acknowledged events").
			fix("set commitlog_sync to batch or group in cassandra.yaml, or use 3 replicas")
	}
}

func (k *keyspace) checkStored() {
	if !k.survey.Keyspace.DurableWrites {
		k.fail("durability", "the keyspace skips the commit log, so a crash loses acknowledged events").fix(`ALTER KEYSPACE "%s" WITH durable_writes = true;`, k.Keyspace)
	}
	if !strings.HasSuffix(k.survey.Keyspace.Strategy, "NetworkTopologyStrategy") {
		k.warn("replication", "the keyspace ignores racks and data centres").fix("ALTER KEYSPACE to NetworkTopologyStrategy before adding nodes, and run a full repair")
	}
}

// checkPermissions reports nothing if the cluster does not check permissions, and so refuses to list them.
func (k *keyspace) checkPermissions(ctx context.Context) error {
	role := `"` + strings.ReplaceAll(k.Username, `"`, `""`) + `"`
	roles, rolesErr := k.survey.Session.Query("LIST ROLES OF " + role).WithContext(ctx).Iter().SliceMap()
	granted, err := k.survey.Session.Query("LIST ALL PERMISSIONS OF " + role).WithContext(ctx).Iter().SliceMap()
	if k.Username == "" || rolesErr != nil || err != nil {
		return nil
	}
	isSuperuser := slices.ContainsFunc(roles, func(row map[string]any) bool { return row["super"] == true })
	scopes, on := []any{"<all keyspaces>"}, "ALL KEYSPACES"
	needed := []string{"CREATE"} // whoever creates a keyspace gets all permissions on it
	if k.exists() {
		scopes = append(scopes, "<keyspace "+k.Keyspace+">")
		on = `KEYSPACE "` + k.Keyspace + `"`
		needed = []string{"CREATE", "SELECT", "MODIFY"}
	}
	var grants []string
	for _, permission := range needed {
		if !isSuperuser && !slices.ContainsFunc(granted, func(row map[string]any) bool {
			return row["permission"] == permission && slices.Contains(scopes, row["resource"])
		}) {
			grants = append(grants, fmt.Sprintf("GRANT %s ON %s TO %s;", permission, on, role))
		}
	}
	if len(grants) > 0 {
		k.warn("privileges", "some are lacking: creating the tables needs CREATE, and storing events SELECT and MODIFY").fix("%s", strings.Join(grants, "\n"))
	} else {
		k.ok("privileges", "enough for every command")
	}
	return nil
}

// checkTables looks at what an operator may have changed since init.
func (k *keyspace) checkTables(ctx context.Context) error {
	const settings = "SELECT table_name, comment, default_time_to_live, gc_grace_seconds, compaction FROM system_schema.tables WHERE keyspace_name = ?"
	rows := k.survey.Session.Query(settings, k.Keyspace).WithContext(ctx).Iter()
	var table, comment string
	var ttl, grace int
	var compaction map[string]string
	for rows.Scan(&table, &comment, &ttl, &grace, &compaction) {
		if !slices.Contains([]string{"events", "lookups", "buckets", "cells"}, table) {
			continue
		}
		if !strings.HasPrefix(comment, "crossfade format") {
			k.fail("tables", "the table %s was not made by Crossfade", table).fix("use another keyspace")
			continue
		}
		alter := fmt.Sprintf(`ALTER TABLE "%s".%s WITH`, k.Keyspace, table)
		if ttl > 0 {
			k.fail("retention", "%s drops rows %d s after they were written, whatever the retention", table, ttl).fix("%s default_time_to_live = 0;", alter)
		}
		if strings.HasSuffix(compaction["class"], "TimeWindowCompactionStrategy") || compaction["enabled"] == "false" {
			k.warn("compaction", "%s is compacted by time window or not at all, so a user's history stays spread over many files", table).
				fix("%s compaction = {'class': 'SizeTieredCompactionStrategy'};", alter)
		}
		if table == "events" {
			k.hasTables = true
			k.grace = time.Duration(grace) * time.Second
		}
	}
	return rows.Close()
}
