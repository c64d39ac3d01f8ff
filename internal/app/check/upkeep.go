package check

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/gocql/gocql"

	"github.com/crossfade/crossfade/internal/config"
)

const (
	backupEvery = 7 * 24 * time.Hour
	// hugeMebibytes is hugeRows of a kibibyte each.
	hugeMebibytes = 100
	// hintWindow is Cassandra's default. A hint is dropped after gc_grace_seconds, if that comes first.
	hintWindow = 3 * time.Hour
)

// upkeep is what one node shows of how its cluster is maintained. Reading most of it takes permissions that no other command
// needs, so what cannot be read stays nil or empty, and is not checked.
type upkeep struct {
	statuses           map[string]string // of gossip, by address
	hinted             []string          // the nodes that have missed writes
	mebibytes          map[string]int64  // of the largest partition, by table
	repaired           *bool             // within the grace period
	snapshot           *time.Time        // the newest, or zero
	incrementalBackups bool
}

func (k *keyspace) checkUpkeep(ctx context.Context) error {
	u := k.readUpkeep(ctx)
	k.checkRing(u)
	if k.hasTables {
		k.checkRepair(u)
		k.checkBackup(u)
		k.checkSizes(u)
	}
	return nil
}

func (k *keyspace) readUpkeep(ctx context.Context) upkeep {
	u := upkeep{statuses: map[string]string{}, mebibytes: map[string]int64{}}
	query := func(statement string, values ...any) *gocql.Query {
		return k.survey.Session.Query(statement, values...).WithContext(ctx)
	}
	rows := query("SELECT address, status_with_port FROM system_views.gossip_info").Iter()
	for address, status := "", ""; rows.Scan(&address, &status); {
		u.statuses[address], _, _ = strings.Cut(status, ",")
	}
	rows = query("SELECT address FROM system_views.pending_hints").Iter()
	for address := ""; rows.Scan(&address); {
		u.hinted = append(u.hinted, address)
	}
	rows = query("SELECT table_name, mebibytes FROM system_views.max_partition_size WHERE keyspace_name = ?", k.Keyspace).Iter()
	for table, size := "", int64(0); rows.Scan(&table, &size); {
		u.mebibytes[table] = size
	}

	const repairs = "SELECT status FROM system_distributed.repair_history WHERE keyspace_name = ? AND columnfamily_name = 'events'" +
		" AND id > maxTimeuuid(?) AND status = 'SUCCESS' LIMIT 1 ALLOW FILTERING"
	if err := query(repairs, k.Keyspace, time.Now().Add(-k.grace)).Scan(new(string)); err == nil || errors.Is(err, gocql.ErrNotFound) {
		u.repaired = new(err == nil)
	}
	var newest time.Time
	if query("SELECT MAX(created_at) FROM system_views.snapshots WHERE keyspace_name = ? AND table_name = 'events' AND ephemeral = false ALLOW FILTERING", k.Keyspace).Scan(&newest) == nil {
		u.snapshot = &newest
	}
	var setting string
	_ = query("SELECT value FROM system_views.settings WHERE name = 'incremental_backups'").Scan(&setting)
	u.incrementalBackups = setting == "true"
	return u
}

func (k *keyspace) checkRing(u upkeep) {
	doing := map[string]string{"BOOT": "joining", "BOOT_REPLACE": "replacing another", "LEAVING": "leaving", "MOVING": "moving", "shutdown": "shut down"}
	var changing []string
	for address, status := range u.statuses {
		if doing[status] != "" {
			changing = append(changing, fmt.Sprintf("%s is %s", address, doing[status]))
		}
	}
	if len(changing) > 0 {
		k.warn("nodes", "not every node is in normal service").showing(changing).
			fix("wait until `nodetool status` shows them all as UN before a backfill, and run `nodetool cleanup` on the others after one has joined")
	}
	if len(u.hinted) > 0 {
		k.warn("nodes", "some have missed writes, which wait as hints").showing(u.hinted).
			fix("bring them up, and repair any that was down for longer than max_hint_window")
	}
}

func (k *keyspace) checkRepair(u upkeep) {
	switch {
	case k.copies < 2:
	case k.grace < hintWindow:
		k.warn("repair", "gc_grace_seconds is %d, so a replica that is down for longer gets no hints, and removed rows can return", int(k.grace.Seconds())).
			fix(`ALTER TABLE "%s".events WITH gc_grace_seconds = 864000;`, k.Keyspace)
	case u.repaired == nil:
	case *u.repaired:
		k.ok("repair", "one has succeeded in the last %s, on some range at least", config.Duration(k.grace))
	default:
		k.warn("repair", "no repair has succeeded within gc_grace_seconds (%s), so replicas drift apart and removed rows can return", config.Duration(k.grace)).
			fix("schedule `nodetool repair --full -pr %s` on every node, more often than that", k.Keyspace)
	}
}

func (k *keyspace) checkBackup(u upkeep) {
	switch {
	case u.snapshot == nil:
	case time.Since(*u.snapshot) < backupEvery:
		k.ok("backup", "the node that answered has a snapshot from %s; make sure that it is copied elsewhere", u.snapshot.UTC().Format(time.DateTime))
	case u.incrementalBackups:
		k.ok("backup", "incremental_backups is on; make sure that a snapshot and its increments are copied elsewhere")
	default:
		k.warn("backup", "the node that answered has no snapshot from the last %s, and incremental_backups is off", config.Duration(backupEvery)).
			fix("unless backups are made another way, schedule `nodetool snapshot --ttl 2d %s` on every node, and copy the files elsewhere", k.Keyspace)
	}
}

func (k *keyspace) checkSizes(u upkeep) {
	if size := u.mebibytes["lookups"]; size > hugeMebibytes {
		k.warn("buckets", "a partition of lookups takes about %d MiB, which is slow to compact and repair", size).
			fix("replace the index whose values have so many events with one that has a new name and a narrower bucket")
	}
	if size := u.mebibytes["events"]; size > hugeMebibytes {
		k.warn("huge users", "a user's history takes about %d MiB, which is slow to compact and repair", size).
			fix("`migrator status` names the busiest users; give their events real user ids, or set a retention")
	}
}
