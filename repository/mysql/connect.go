package mysql

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"database/sql"
	sqldriver "database/sql/driver"
	"fmt"
	"maps"
	"strings"
	"time"

	mysqldriver "github.com/go-sql-driver/mysql"
	"golang.org/x/sync/semaphore"
)

// Server is one MySQL or MariaDB server.
type Server struct {
	// Name decides which users' new events go to the server, and identifies it in errors and reports.
	Name string
	// DSN is in the driver's form, user:password@tcp(host:port)/database.
	DSN string
	// TLS, if not nil, encrypts every connection, in place of the DSN's tls parameter.
	TLS *tls.Config
}

// maxConnections lets several busy processes share the 151 that a server allows by default.
const maxConnections = 16

// sessionVariables are set on every connection, whatever the server's defaults, its init_connect or the DSN say.
// A session adds the isolation level and the time limit.
var sessionVariables = map[string]string{
	// What a write stores, and when it commits.
	"autocommit":         "1",
	"completion_type":    "'NO_CHAIN'",
	"foreign_key_checks": "1",
	"sql_mode":           "'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'",
	"sql_safe_updates":   "0",
	"unique_checks":      "1",

	// What a read returns.
	"group_concat_max_len":  "16777216", // above any value that we accept, so a long one is refused and not cut
	"lc_messages":           "'en_US'",
	"max_join_size":         unlimited,
	"max_sort_length":       "4096", // over the longest key
	"sql_auto_is_null":      "0",
	"sql_big_selects":       "1",
	"sql_quote_show_create": "1",
	"sql_select_limit":      unlimited,
	"time_zone":             "'+00:00'",

	// A statement whose client has died goes on waiting for a lock on a row or a table.
	"innodb_lock_wait_timeout": "10",
	"lock_wait_timeout":        "60",
	"net_read_timeout":         "60",
	"net_write_timeout":        "60",
	// A client that freezes inside a transaction keeps its locks until the server hangs up.
	"wait_timeout": "15" + onMySQL8 + onMariaDB,
}

const (
	unlimited = "18446744073709551615"
	// Only the named kind of server runs these comments. By default MySQL 8 caches a table's size and UPDATE_TIME for a day.
	onMySQL8  = " /*!80003 , information_schema_stats_expiry=0 */"
	onMariaDB = " /*M!100304 , idle_transaction_timeout=0, idle_readonly_transaction_timeout=0, idle_write_transaction_timeout=0," +
		" system_versioning_asof=DEFAULT */"
)

// Config returns the driver's settings for the server. The address, account and database come from the DSN;
// the settings that could change or lose a value are overridden.
func (s Server) Config() (*mysqldriver.Config, error) {
	config, err := mysqldriver.ParseDSN(s.DSN)
	// The driver's message is left out, because it may quote the password.
	if err != nil || strings.Contains(config.Net, ":") || config.DBName == "" {
		return nil, fmt.Errorf("mysql server %s: the DSN must look like user:password@tcp(host:3306)/database, with valid parameters if any", s.Name)
	}
	if config.AllowFallbackToPlaintext {
		return nil, fmt.Errorf("mysql server %s: the DSN lets anyone on the network turn TLS off: use tls=true, not tls=preferred or allowFallbackToPlaintext", s.Name)
	}
	if s.TLS != nil {
		config.TLS = s.TLS // the driver copies it, and fills in the host's name
	}
	params := map[string]string{}
	for name, value := range config.Params {
		name = strings.ToLower(name)
		if !strings.HasPrefix(name, "character_set_") && !strings.HasPrefix(name, "collation_") {
			params[name] = value
		}
	}
	maps.Copy(params, sessionVariables)
	config.Params = params

	config.ParseTime, config.Loc = true, time.UTC
	config.InterpolateParams, config.MultiStatements, config.ColumnsWithAlias, config.AllowAllFiles = false, false, false, false
	config.ClientFoundRows = true // an UPDATE that changes nothing still counts its row
	config.RejectReadOnly = true  // reconnect, as the address may lead to a new primary by now
	config.CheckConnLiveness = true
	config.MaxAllowedPacket = 0 // ask the server
	config.Timeout, config.ReadTimeout, config.WriteTimeout = 3*time.Second, time.Minute, time.Minute
	config.Logger = &mysqldriver.NopLogger{} // callers get the failures as errors
	return config, config.Apply(mysqldriver.Charset("utf8mb4", "utf8mb4_bin"), mysqldriver.TimeTruncate(0))
}

// OpenPool returns a pool that connects on first use. Its config should come from Server.Config.
// Its sessions read only what is committed, and the server stops a statement whose caller has gone.
func OpenPool(config *mysqldriver.Config) (*sql.DB, error) {
	dialer, err := mysqldriver.NewConnector(config)
	if err != nil {
		return nil, err
	}
	db := sql.OpenDB(&connector{Connector: dialer, timeLimits: timeLimits(config.ReadTimeout), kills: semaphore.NewWeighted(parallelKills)})
	db.SetMaxOpenConns(maxConnections)
	db.SetMaxIdleConns(maxConnections)
	db.SetConnMaxIdleTime(6 * time.Second) // the pool may take twice as long, which is still within wait_timeout
	db.SetConnMaxLifetime(10 * time.Minute)
	return db, nil
}

const (
	// parallelKills is how many connections a pool may open beyond its limit, each for one KILL.
	parallelKills = 4
	killTimeout   = 3 * time.Second
	// closeTimeout is how long a closing pool waits for its kills.
	closeTimeout = 500 * time.Millisecond
)

// connector opens sessions, and ends on the server those that were abandoned. The driver cancels a statement by
// closing its socket, which a server notices only once it has rows to send.
type connector struct {
	sqldriver.Connector
	timeLimits []time.Duration
	kills      *semaphore.Weighted
}

func (c *connector) Connect(ctx context.Context) (sqldriver.Conn, error) {
	// Queueing behind the kills keeps callers from abandoning statements faster than they are ended.
	if err := c.kills.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	c.kills.Release(1)

	conn, err := c.dial(ctx)
	if err != nil {
		return nil, err
	}
	s := &session{driverConn: conn, connector: c, name: "crossfade " + rand.Text()}
	if err := s.start(ctx); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return s, nil
}

func (c *connector) dial(ctx context.Context) (driverConn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return conn.(driverConn), nil
}

// kill ends the session that holds a named lock. A connection id would be unsafe: after a restart or a failover, or
// behind a load balancer, it may be somebody else's. If this fails, the session's time limit ends its statement.
func (c *connector) kill(name string) {
	ctx, cancel := context.WithTimeout(context.Background(), killTimeout)
	started := c.kills.TryAcquire(1) // not in the goroutine, or Close might not wait for this kill
	go func() {
		defer cancel()
		if !started && c.kills.Acquire(ctx, 1) != nil {
			return
		}
		defer c.kills.Release(1)
		conn, err := c.dial(ctx)
		if err != nil {
			return
		}
		defer conn.Close()
		_, _ = conn.ExecContext(ctx, "KILL IS_USED_LOCK('"+name+"')", nil)
	}()
}

// Close gives the last kills a moment, since the process may be about to exit.
func (c *connector) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if c.kills.Acquire(ctx, parallelKills) == nil {
		c.kills.Release(parallelKills)
	}
	return nil
}
