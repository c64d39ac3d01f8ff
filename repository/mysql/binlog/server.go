package binlog

import (
	"context"
	"database/sql"
	"slices"
	"strconv"
	"strings"

	mysqldriver "github.com/go-sql-driver/mysql"

	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

// head is the end of a server's log, as a query gives it: without the time at which its file was created.
type head struct {
	offset
	database database
}

// database is the one that holds the old tables.
type database struct {
	name       string
	foldsCase  bool // the server ignores the letter case of databases and tables
	lowersCase bool // it also stores their names in lower case
}

func (d database) is(name string) bool {
	return name == d.name || d.foldsCase && strings.EqualFold(name, d.name)
}

// serverIdentity selects a place's Server. Each kind of server runs only its own comment.
const serverIdentity = "/*!50700 @@server_uuid */ /*M! CONCAT('" + mariaDBPrefix + "', @@server_id) */"

// head reads the GTIDs before the position, so that all of them lie before it.
func (l *Log) head(ctx context.Context) (h head, _ error) {
	conn, err := l.source.Conn(ctx) // so that one server gives both answers
	if err != nil {
		return h, err
	}
	defer conn.Close()
	var version, mode, gtids string
	err = conn.QueryRowContext(ctx, `SELECT VERSION(), DATABASE(), @@lower_case_table_names <> 0, @@lower_case_table_names = 1,
		`+serverIdentity+`, /*!50700 @@global.gtid_mode, @@global.gtid_executed */ /*M! 'ON', @@global.gtid_binlog_pos */`).
		Scan(&version, &h.database.name, &h.database.foldsCase, &h.database.lowersCase, &h.Server, &mode, &gtids)
	if err != nil {
		return h, err
	}
	status, err := oldtable.LogStatus(ctx, conn, version)
	if err != nil {
		return h, err
	}
	if status == nil {
		return h, &mysqldriver.MySQLError{Number: errNoBinaryLog, Message: "the server keeps no binary log"}
	}
	h.File = status["file"]
	if h.Position, err = strconv.ParseUint(status["position"], 10, 64); err == nil && mode == "ON" {
		h.gtids, err = parseGTIDs(gtids, h.onMariaDB())
	}
	return h, err
}

// latest returns a head before which lies all that the primary has committed.
func (l *Log) latest(ctx context.Context) (head, error) {
	if l.options.OnReplica {
		if err := oldtable.AwaitReplica(ctx, l.options.Primary, l.options.Replica); err != nil {
			return head{}, err
		}
	}
	return l.head(ctx)
}

// end is latest, with a complete offset.
func (l *Log) end(ctx context.Context) (head, error) {
	h, err := l.latest(ctx)
	if err == nil {
		h.Created, err = l.created(ctx, h.place)
	}
	return h, err
}

// files returns the end of each file that the server still has, oldest first.
func (l *Log) files(ctx context.Context) (ends []place, _ error) {
	files, err := oldtable.Records(ctx, l.source, "SHOW BINARY LOGS")
	for _, file := range files {
		size, _ := strconv.ParseUint(file["file_size"], 10, 64)
		ends = append(ends, place{File: file["log_name"], Position: size})
	}
	return ends, err
}

// variables returns those of some global settings that the server has.
func variables(ctx context.Context, db *sql.DB, names ...string) (map[string]string, error) {
	rows, err := oldtable.Records(ctx, db, "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('"+strings.Join(names, "','")+"')")
	values := map[string]string{}
	for _, row := range rows {
		values[row["variable_name"]] = row["value"]
	}
	return values, err
}

// lostError says why changes that follow an offset can never be read.
type lostError string

func (e lostError) Error() string { return string(e) }

const (
	errReset  lostError = "the binary log was reset, or the server was restored from a backup"
	errPurged lostError = "the server purged its binary log before it was read; keep the log for longer than the follower may be down"
)

// resume returns what to ask the server for in order to get all that follows an offset, or a lostError.
// The server itself refuses GTIDs whose successors it has purged.
func (l *Log) resume(ctx context.Context, from offset, h head) (offset, error) {
	byGTID := from.gtids != nil && h.gtids != nil
	if from.Server != h.Server {
		switch {
		case !byGTID:
			return from, lostError("another server has taken over, and without GTIDs there is no telling where to go on; set gtid_mode=ON")
		case !h.gtids.contains(from.gtids):
			return from, lostError("another server has taken over, whose binary log lacks transactions that were already followed")
		}
		return offset{place{Server: h.Server}, from.gtids}, nil
	}
	files, err := l.files(ctx)
	if err != nil {
		return from, err
	}
	if from.compare(h.place) > 0 || byGTID && !from.onMariaDB() && !h.gtids.contains(from.gtids) {
		return from, errReset
	}
	if i := slices.IndexFunc(files, func(end place) bool { return end.File == from.File }); i >= 0 {
		if created, err := l.created(ctx, from.place); err != nil {
			return from, err
		} else if created != from.Created || files[i].Position < from.Position {
			return from, errReset
		}
	} else if !byGTID {
		return from, errPurged
	} else if len(files) > 0 {
		from.File, from.Position = files[0].File, firstPosition
	}
	if byGTID && !from.onMariaDB() && from.File != h.File {
		// MySQL skips the files that have no new GTID, even if they were written while gtid_mode was off.
		first, err := l.firstFile(ctx, from)
		if err != nil {
			return from, err
		}
		byGTID = first.compare(from.place) <= 0
	}
	if !byGTID {
		from.gtids = nil
	}
	return from, nil
}
