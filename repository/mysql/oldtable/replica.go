package oldtable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/crossfade/crossfade/repository/mysql"
)

// ReplicaLag returns how far the replica says that it is behind.
func (t *Table) ReplicaLag(ctx context.Context) (time.Duration, error) {
	if t.scans == t.primary {
		return 0, nil
	}
	status, err := t.replicaStatus(ctx)
	return time.Duration(status.number("lag")) * time.Second, t.scans.explain(err)
}

// replicaStatus fails unless replication is running. It adds the column lag.
func (t *Table) replicaStatus(ctx context.Context) (record, error) {
	channels, err := records(ctx, t.scans.db, "SHOW REPLICA STATUS")
	if mysql.IsError(err, errSyntax) { // before MySQL 8.0.22
		channels, err = records(ctx, t.scans.db, "SHOW SLAVE STATUS")
	}
	switch {
	case mysql.IsError(err, errNeedsGrant):
		return nil, fmt.Errorf("its account needs REPLICATION CLIENT, or on MariaDB REPLICA MONITOR: %w", err)
	case err != nil:
		return nil, err
	case len(channels) != 1:
		return nil, fmt.Errorf("the server replicates from %d sources, not from one; correct or remove the setting replica", len(channels))
	}
	status := channels[0]
	if status["lag"] = cmp.Or(status["seconds_behind_source"], status["seconds_behind_master"]); status["lag"] == "" {
		return nil, errors.New("replication has stopped; start it again, or remove the setting replica")
	}
	return status, nil
}

// awaitReplica returns once the replica has applied all that the primary has committed.
func (t *Table) awaitReplica(ctx context.Context) error {
	if t.scans == t.primary {
		return nil
	}
	wait, err := use(ctx, t, t.primary, func(l *layout) (string, error) { return l.waitForPosition(ctx) })
	if err != nil {
		return err
	}
	for {
		if _, err := t.replicaStatus(ctx); err != nil {
			return t.scans.explain(err)
		}
		r, err := firstRecord(ctx, t.scans.db, "SELECT "+wait+" reached")
		switch {
		case err != nil || r["reached"] == "1":
			return t.scans.explain(err)
		case r["reached"] == "":
			return t.scans.explain(errors.New("replication is not running, so it cannot catch up"))
		}
	}
}

// waitForPosition returns a condition with which a replica waits up to a second for the primary's present position.
func (l *layout) waitForPosition(ctx context.Context) (string, error) {
	if l.mariaDB {
		r, err := firstRecord(ctx, l.db, "SELECT @@global.gtid_binlog_pos position")
		return "MASTER_GTID_WAIT(" + textLiteral(r["position"]) + ",1)=0", err
	}
	r, err := firstRecord(ctx, l.db, "SELECT @@global.gtid_mode mode, @@global.gtid_executed position")
	if err != nil || r["mode"] == "ON" {
		return "WAIT_FOR_EXECUTED_GTID_SET(" + textLiteral(r["position"]) + ",1)=0", err
	}
	function := "SOURCE_POS_WAIT"
	if r, err = firstRecord(ctx, l.db, "SHOW BINARY LOG STATUS"); mysql.IsError(err, errSyntax) { // before MySQL 8.2
		function = "MASTER_POS_WAIT"
		r, err = firstRecord(ctx, l.db, "SHOW MASTER STATUS")
	}
	if mysql.IsError(err, errNeedsGrant) {
		err = fmt.Errorf("with a replica and without GTIDs, its account needs REPLICATION CLIENT: %w", err)
	}
	return fmt.Sprintf("%s(%s,%d,1)>=0", function, textLiteral(r["file"]), r.number("position")), err
}
