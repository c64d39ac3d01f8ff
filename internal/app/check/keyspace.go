package check

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"
)

// checkPermissions says nothing where the cluster checks none, and so refuses to list them.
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
		scopes, on, needed = append(scopes, "<keyspace "+k.Keyspace+">"), `KEYSPACE "`+k.Keyspace+`"`, []string{"CREATE", "SELECT", "MODIFY"}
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
			k.hasTables, k.grace = true, time.Duration(grace)*time.Second
		}
	}
	return rows.Close()
}
