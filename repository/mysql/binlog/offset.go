package binlog

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	protocol "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/crossfade/crossfade/repository/driver"
)

// place is a position in the files of one server.
type place struct {
	Server   string `json:"server"` // MySQL's server_uuid, or mariadb- and the server_id
	File     string `json:"file"`
	Position uint64 `json:"position"`
	// Created is when the file was started, in Unix seconds. It tells the file from one that took its name after a reset.
	// It is zero if it is unknown.
	Created int64 `json:"created"`
}

const mariaDBPrefix = "mariadb-"

func (p place) onMariaDB() bool { return strings.HasPrefix(p.Server, mariaDBPrefix) }

// compare orders two places of one log. A file's number can outgrow its six digits.
func (p place) compare(other place) int {
	return cmp.Or(cmp.Compare(len(p.File), len(other.File)), cmp.Compare(p.File, other.File), cmp.Compare(p.Position, other.Position))
}

// offset is a driver.LogOffset.
type offset struct {
	place
	// gtids is the transactions before the place. It is nil unless they have GTIDs.
	gtids gtidSet
}

func (o offset) text() driver.LogOffset {
	text := fmt.Sprintf("%s:%d", o.File, o.Position)
	if o.Created != 0 {
		text += " created=" + time.Unix(o.Created, 0).UTC().Format(time.RFC3339)
	}
	text += " server=" + o.Server
	if o.gtids != nil {
		text += " gtid=" + o.gtids.String()
	}
	return driver.LogOffset(text)
}

func parseOffset(text driver.LogOffset) (o offset, err error) {
	invalid := fmt.Errorf("%w: %q is not an offset in a binary log", driver.ErrInvalid, text)
	rest, gtids, hasGTIDs := strings.Cut(string(text), " gtid=")
	rest, o.Server, _ = strings.Cut(rest, " server=")
	rest, created, hasCreated := strings.Cut(rest, " created=")
	colon, createdAt := strings.LastIndexByte(rest, ':'), time.Unix(0, 0)
	if hasCreated {
		createdAt, err = time.Parse(time.RFC3339, created)
	}
	if err != nil || colon < 1 || o.Server == "" {
		return offset{}, invalid
	}
	o.File, o.Created = rest[:colon], createdAt.Unix()
	if o.Position, err = strconv.ParseUint(rest[colon+1:], 10, 64); err == nil && hasGTIDs {
		o.gtids, err = parseGTIDs(gtids, o.onMariaDB())
	}
	if err != nil {
		return offset{}, invalid
	}
	return o, nil
}

// reached reports whether all that lies before the target lies before o.
func (o offset) reached(target offset) bool {
	switch {
	case o.Server != target.Server:
		return o.gtids != nil && target.gtids != nil && o.gtids.contains(target.gtids)
	case o.File == target.File:
		return (o.Created == target.Created || target.Created == 0) && o.Position >= target.Position
	}
	return o.compare(target.place) > 0 && o.Created >= target.Created
}

// gtidSet is a mysqlSet or a mariaDBSet.
type gtidSet interface {
	fmt.Stringer
	contains(gtidSet) bool
}

func parseGTIDs(text string, mariaDB bool) (gtidSet, error) {
	if !mariaDB {
		set, err := protocol.ParseMysqlGTIDSet(strings.ReplaceAll(text, "\n", ""))
		if err != nil {
			return nil, err
		}
		return mysqlSet{set.(*protocol.MysqlGTIDSet)}, nil
	}
	set := mariaDBSet{}
	for part := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		gtid, err := protocol.ParseMariadbGTID(part)
		if err != nil {
			return nil, err
		}
		set[gtid.DomainID] = *gtid
	}
	return set, nil
}

type mysqlSet struct{ *protocol.MysqlGTIDSet }

func (s mysqlSet) contains(other gtidSet) bool {
	o, ok := other.(mysqlSet)
	return ok && s.Contain(o.MysqlGTIDSet)
}

// mariaDBSet is the last transaction of each domain. The library's own set logs warnings.
type mariaDBSet map[uint32]protocol.MariadbGTID

func (s mariaDBSet) String() string {
	var parts []string
	for _, domain := range slices.Sorted(maps.Keys(s)) {
		parts = append(parts, fmt.Sprintf("%d-%d-%d", domain, s[domain].ServerID, s[domain].SequenceNumber))
	}
	return strings.Join(parts, ",")
}

func (s mariaDBSet) contains(other gtidSet) bool {
	o, ok := other.(mariaDBSet)
	for domain, gtid := range o {
		if s[domain] != gtid && s[domain].SequenceNumber <= gtid.SequenceNumber {
			return false
		}
	}
	return ok
}
