package oldtable

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/crossfade/crossfade/repository/mysql"
)

// ReplicaLag returns how far the replica says that it is behind.
func (t *Table) ReplicaLag(ctx context.Context) (time.Duration, error) {
	if t.scans == t.primary {
		return 0, nil
	}
	status, err := replicaStatus(ctx, t.scans.db)
	return time.Duration(status.number("lag")) * time.Second, t.scans.explain(err)
}

// Record is a row of what a server says about itself, by its columns' names in lower case. NULL is empty.
type Record = record

// Records runs a query whose columns differ from one version of the server to the next.
func Records(ctx context.Context, db querier, query string) ([]Record, error) {
	return records(ctx, db, query)
}

// Channels returns the status of each source from which a server replicates.
func Channels(ctx context.Context, replica *sql.DB) ([]Record, error) {
	channels, err := records(ctx, replica, "SHOW REPLICA STATUS")
	if mysql.IsError(err, errSyntax) { // before MySQL 8.0.22
		return records(ctx, replica, "SHOW SLAVE STATUS")
	}
	return channels, err
}

// LogStatus returns the file and position at which a server's binary log ends, or nil if it has none.
func LogStatus(ctx context.Context, db querier, version string) (Record, error) {
	if hasNewTerms(version) {
		return firstRecord(ctx, db, "SHOW BINARY LOG STATUS")
	}
	return firstRecord(ctx, db, "SHOW MASTER STATUS")
}

// hasNewTerms reports whether a server is MySQL 8.2 or later, whose statements no longer say MASTER.
func hasNewTerms(version string) bool {
	var major, minor int
	_, _ = fmt.Sscanf(version, "%d.%d", &major, &minor)
	return !strings.Contains(version, "MariaDB") && (major > 8 || major == 8 && minor >= 2)
}

// replicaStatus fails unless replication is running. It adds the column lag.
func replicaStatus(ctx context.Context, replica *sql.DB) (record, error) {
	channels, err := Channels(ctx, replica)
	switch {
	case mysql.IsError(err, errNeedsGrant):
		return nil, fmt.Errorf("its account needs REPLICATION CLIENT, or on MariaDB REPLICA MONITOR: %w", err)
	case err != nil:
		return nil, err
	case len(channels) != 1:
		return nil, fmt.Errorf("the server replicates from %d sources, not from one; correct or remove the setting replica", len(channels))
	}
	status := channels[0]
	status["lag"] = cmp.Or(status["seconds_behind_source"], status["seconds_behind_master"])
	if status["lag"] == "" {
		return nil, errors.New("replication has stopped; start it again, or remove the setting replica")
	}
	return status, nil
}

// awaitReplica returns once the table's replica, if it has one, has applied all that the primary has committed.
func (t *Table) awaitReplica(ctx context.Context) error {
	if t.scans == t.primary {
		return nil
	}
	wait, err := use(ctx, t, t.primary, func(l *layout) (string, error) { return waitForPosition(ctx, l.db) })
	if err != nil {
		return err
	}
	return t.scans.explain(awaitPosition(ctx, t.scans.db, wait))
}

// AwaitReplica returns once a replica has applied all that its primary has committed. It fails if replication has stopped.
func AwaitReplica(ctx context.Context, primary, replica *sql.DB) error {
	wait, err := waitForPosition(ctx, primary)
	if err != nil {
		return fmt.Errorf("the primary: %w", err)
	}
	if err := awaitPosition(ctx, replica, wait); err != nil {
		return fmt.Errorf("the replica: %w", err)
	}
	return nil
}

func awaitPosition(ctx context.Context, replica *sql.DB, wait string) error {
	for {
		if _, err := replicaStatus(ctx, replica); err != nil {
			return err
		}
		r, err := firstRecord(ctx, replica, "SELECT "+wait+" reached")
		switch {
		case err != nil || r["reached"] == "1":
			return err
		case r["reached"] == "":
			return errors.New("replication is not running, so it cannot catch up")
		}
	}
}

// waitForPosition returns a condition with which a replica waits up to a second for the primary's present position.
func waitForPosition(ctx context.Context, primary *sql.DB) (string, error) {
	// Each kind of server runs only its own comment.
	r, err := firstRecord(ctx, primary, `SELECT VERSION() version
		/*!50700 , @@global.gtid_mode mode, @@global.gtid_executed position */ /*M! , @@global.gtid_binlog_pos position */`)
	switch {
	case err != nil:
		return "", err
	case strings.Contains(r["version"], "MariaDB"):
		return "MASTER_GTID_WAIT(" + textLiteral(r["position"]) + ",1)=0", nil
	case r["mode"] == "ON":
		return "WAIT_FOR_EXECUTED_GTID_SET(" + textLiteral(r["position"]) + ",1)=0", nil
	}
	function := "MASTER_POS_WAIT"
	if hasNewTerms(r["version"]) {
		function = "SOURCE_POS_WAIT"
	}
	r, err = LogStatus(ctx, primary, r["version"])
	if mysql.IsError(err, errNeedsGrant) {
		err = fmt.Errorf("with a replica and without GTIDs, its account needs REPLICATION CLIENT: %w", err)
	}
	return fmt.Sprintf("%s(%s,%d,1)>=0", function, textLiteral(r["file"]), r.number("position")), err
}
