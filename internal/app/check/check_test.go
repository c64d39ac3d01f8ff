package check_test

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"github.com/gocql/gocql"
	"github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/internal/app/check"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/cassandra"
	own "github.com/crossfade/crossfade/repository/mysql"
)

var must = testenv.Must

type report struct {
	check.Report
	t *testing.T
}

func run(t *testing.T, full bool, text string, args ...any) report {
	t.Helper()
	path := filepath.Join(t.TempDir(), "crossfade.yaml")
	must(t, os.WriteFile(path, fmt.Appendf(nil, text, args...), 0o600))
	cfg, err := config.Load(path)
	must(t, err)
	result, err := check.Run(t.Context(), cfg, full)
	must(t, err)
	for _, f := range result.Findings {
		if f.Level != check.OK && f.Fix == "" {
			t.Errorf("no fix for %+v", f)
		}
	}
	return report{result, t}
}

func (r report) on(level check.Level, topic string) []check.Finding {
	return slices.DeleteFunc(slices.Clone(r.Findings), func(f check.Finding) bool { return f.Level != level || f.Topic != topic })
}

// has expects a finding that holds each text somewhere.
func (r report) has(level check.Level, topic string, texts ...string) {
	r.t.Helper()
	if !slices.ContainsFunc(r.on(level, topic), func(f check.Finding) bool {
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(fmt.Sprint(f), text) })
	}) {
		r.t.Errorf("no %s on %s with %q in\n%s", level, topic, texts, r)
	}
}

func (r report) lacks(level check.Level, topic string) {
	r.t.Helper()
	if found := r.on(level, topic); len(found) > 0 {
		r.t.Errorf("unexpected: %+v", found)
	}
}

func (r report) String() (text string) {
	for _, f := range r.Findings {
		text += fmt.Sprintln(f)
	}
	return text
}

type database struct {
	t   *testing.T
	dsn string
	db  *sql.DB
}

// onEachServer runs a test on each kind of MySQL.
func onEachServer(t *testing.T, test func(*testing.T, database)) {
	testenv.OnEachMySQL(t, func(t *testing.T, dsn string) {
		db, err := sql.Open("mysql", dsn+"?multiStatements=true&sql_mode=''")
		must(t, err)
		t.Cleanup(func() { db.Close() })
		test(t, database{t: t, dsn: dsn, db: db})
	})
}

func (d database) exec(statements string) {
	d.t.Helper()
	_, err := d.db.ExecContext(context.Background(), statements)
	must(d.t, err)
}

// apply runs the fixes of the warnings on a topic.
func (d database) apply(r report, topic string) {
	d.t.Helper()
	for _, f := range r.on(check.Warning, topic) {
		d.exec(f.Fix)
	}
}

const clicks = "mysql: {servers: [{name: east, dsn: %q}], tables: [{name: clicks, user_id: visitor, time: at}]}\n"

func TestASmallDirtyTable(t *testing.T) {
	onEachServer(t, func(t *testing.T, d database) {
		d.exec(`CREATE TABLE clicks (id INT AUTO_INCREMENT PRIMARY KEY, visitor VARCHAR(20) COLLATE utf8mb4_general_ci, at DATETIME, url TEXT, KEY (visitor));
			INSERT INTO clicks (visitor, at, url) VALUES ('Bob', NOW(), 'a'), ('bob', NOW(), 'b'), ('bob ', NOW(), NULL), ('böb', NOW(), NULL), ('al', '2001-01-01', NULL),
				(NULL, NOW(), NULL), ('al', '0000-00-00', NULL), ('al', '2025-00-15', NULL)`)
		const text = clicks + "retention: 30d\nindexes: [{name: url}, {name: colour}]"
		r := run(t, false, text, d.dsn)
		r.has(check.OK, "rows", "8 rows", `"id":"east/clicks/1","user_id":"Bob"`)
		r.has(check.Warning, "rows", "1 rows are older than the retention of 30d")
		r.has(check.Warning, "rejected", "2 rows", "not on the calendar", "east/clicks/7 east/clicks/8")
		r.has(check.Warning, "rejected", "1 rows", "visitor is NULL", "east/clicks/6")
		r.has(check.Warning, "twins", "4 spellings", `"Bob"`, `"böb"`)
		r.has(check.Warning, "indexes", "a user's history examines all rows with the value")
		r.has(check.Warning, "indexes", "a lookup in url examines the whole table")
		r.has(check.OK, "indexes", "no column becomes the attribute colour")
		if e := r.Estimate; r.Verdict != check.Warning || !e.Exact || e.Rows != 8 || e.Entries != 6 {
			t.Errorf("the verdict is %s, and the estimate %+v", r.Verdict, e)
		}

		d.apply(r, "indexes")
		d.exec("UPDATE clicks SET visitor = 'bob' WHERE id < 5")
		r = run(t, false, text, d.dsn)
		r.lacks(check.Warning, "indexes")
		r.lacks(check.Warning, "twins")

		d.exec("UPDATE clicks SET at = NULL")
		r = run(t, false, text, d.dsn)
		if r.Verdict != check.Failure {
			t.Errorf("with no row left, the verdict is %s", r.Verdict)
		}
	})
}

func TestALargeTableIsSampledUnlessAskedOtherwise(t *testing.T) {
	onEachServer(t, func(t *testing.T, d database) {
		const rows = 160_000
		d.exec(`CREATE TABLE n (n INT PRIMARY KEY); INSERT INTO n SELECT n-1 FROM ` + testenv.Numbers(400) + `;
			CREATE TABLE clicks (id INT PRIMARY KEY, visitor VARCHAR(8) COLLATE utf8mb4_general_ci, at INT, shop INT);
			INSERT INTO clicks SELECT 400*a.n + b.n, IF(b.n < 360, 'robot', 400*a.n + b.n), 1750000000 + 400*a.n + b.n, 7 FROM n a, n b ORDER BY 1;
			UPDATE clicks SET visitor = 'Robot' WHERE id = 0; ANALYZE TABLE clicks`)
		const text = clicks + "indexes: [{name: shop}]"
		r := run(t, false, text, d.dsn)
		r.has(check.OK, "rows", "about", "a sample of", "--full")
		r.has(check.Warning, "huge users", `"robot"`)
		r.has(check.Warning, "buckets", `"7"`, "give it bucket: ")
		r.has(check.OK, "twins", "among its last")
		if e := r.Estimate; e.Exact || e.Rows < rows*3/4 || e.Rows > rows*5/4 {
			t.Errorf("the estimate is %+v", e)
		}

		r = run(t, true, clicks+"indexes: [{name: shop, bucket: 1h}]", d.dsn)
		r.has(check.Warning, "huge users", `"robot": about 143999 events`)
		r.has(check.Warning, "twins", `"Robot"`)
		r.lacks(check.Warning, "buckets")
		if e := r.Estimate; !e.Exact || e.Rows != rows || e.Entries != 2*rows {
			t.Errorf("the count is %+v", e)
		}
	})
}

func TestTheGrantsItNamesAreEnoughAndItCreatesNothing(t *testing.T) {
	onEachServer(t, func(t *testing.T, d database) {
		account, err := mysql.ParseDSN(d.dsn)
		must(t, err)
		account.User, account.Passwd = testenv.Name(), "secret-"+testenv.Name()
		d.exec(fmt.Sprintf(`CREATE TABLE clicks (id INT PRIMARY KEY, visitor INT, at DATETIME); CREATE TABLE other (id INT);
			CREATE USER %[1]s@'127.0.0.1' IDENTIFIED BY '%s'; GRANT SELECT ON other TO %[1]s@'127.0.0.1'`, account.User, account.Passwd))
		t.Cleanup(func() { d.exec("DROP USER " + account.User + "@'127.0.0.1'") })

		r := run(t, false, clicks, account.FormatDSN())
		r.has(check.Failure, "privileges", "GRANT SELECT ON", "`clicks`")
		r.has(check.Warning, "privileges", "`migrator init`", "`migrator copy` would still work", "GRANT CREATE, SELECT, INSERT, UPDATE, DELETE ON", "CREATE VIEW")
		r.has(check.Warning, "privileges", "`tracker serve`", "GRANT SELECT, INSERT, UPDATE, DELETE ON")
		d.exec(r.on(check.Failure, "privileges")[0].Fix)
		d.exec(r.on(check.Warning, "privileges")[0].Fix)
		r = run(t, false, clicks, account.FormatDSN())
		r.has(check.OK, "privileges", "`migrator init`")
		r.has(check.Warning, "privileges", "`tracker serve`", "GRANT INSERT, UPDATE, DELETE ON")
		var tables int
		must(t, d.db.QueryRowContext(t.Context(), "SELECT COUNT(*) FROM information_schema.tables WHERE table_schema = DATABASE()").Scan(&tables))
		if tables != 2 {
			t.Errorf("there are %d tables now", tables)
		}

		store, err := own.Open(own.Options{Servers: []own.Server{{Name: "east", DSN: account.FormatDSN()}}})
		must(t, err)
		defer store.Close()
		must(t, store.Init(t.Context()))
		d.apply(r, "privileges")
		r = run(t, false, clicks, account.FormatDSN())
		r.lacks(check.Warning, "privileges")
		r.lacks(check.Warning, "unmapped")

		account.Passwd += "-wrong"
		r = run(t, false, clicks, account.FormatDSN())
		if strings.Contains(r.String(), "secret-") {
			t.Errorf("the password is in\n%s", r)
		}
		r.has(check.Failure, "connection", "Access denied")
	})
}

func TestAnUnmappedTableShowsOnlyItsTime(t *testing.T) {
	onEachServer(t, func(t *testing.T, d database) {
		d.exec(`CREATE TABLE users (email VARCHAR(40) PRIMARY KEY, password_hash TEXT, api_token TEXT, created_at DATETIME);
			INSERT INTO users VALUES ('secret-1', 'secret-2', 'secret-3', '2025-07-01 12:00:00');
			CREATE TABLE tokens (token VARCHAR(40) PRIMARY KEY, user_id TEXT, created VARCHAR(40));
			INSERT INTO tokens VALUES ('secret-4', 'secret-5', 'secret-6')`)
		r := run(t, false, "mysql: {servers: [{name: east, dsn: %q}]}", d.dsn)
		if strings.Contains(r.String()+r.Proposal, "secret-") {
			t.Errorf("a cell is in\n%s%s", r, r.Proposal)
		}
		r.has(check.Warning, "unmapped", "east/users", "created_at reads as 2025-07-01T12:00:00Z", "email, password_hash, api_token")
		r.has(check.Warning, "unmapped", "east/tokens", "would not be an event", "token, user_id")
	})
}

func TestAnIDThatMayRepeat(t *testing.T) {
	onEachServer(t, func(t *testing.T, d database) {
		d.exec("CREATE TABLE orders (n INT PRIMARY KEY, visitor INT, at DATETIME, code INT, KEY (code), UNIQUE (code, n))")
		const text = "mysql: {servers: [{name: east, dsn: %q}], tables: [{name: orders, user_id: visitor, time: at, %s}]}"
		run(t, false, text, d.dsn, "").lacks(check.Warning, "ids")
		run(t, false, text, d.dsn, "id: N").lacks(check.Warning, "ids")
		run(t, false, text, d.dsn, "id: code").has(check.Warning, "ids", "code has no unique index")
		d.exec("ALTER TABLE orders ADD UNIQUE (visitor, code)")
		run(t, false, text, d.dsn, "id: code").lacks(check.Warning, "ids")
	})
}

func TestAReplicaThatIsNone(t *testing.T) {
	dsns := testenv.MySQL(t)
	r := run(t, false, "mysql: {servers: [{name: east, dsn: %q, replica: %q}], tables: [{name: clicks, user_id: visitor, time: at}]}", dsns[0], dsns[1])
	r.has(check.Failure, "replication", "the replica")
	r.has(check.Failure, "mapping", `no table "clicks"`)
}

func TestServersThatHangUp(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}()
	r := run(t, false, "mysql: {servers: [{name: east, dsn: 'u@tcp(%[1]s)/d'}]}\ncassandra: {hosts: ['%[1]s'], keyspace: k}\nkafka: {brokers: ['%[1]s']}", listener.Addr())
	for _, subject := range []string{"mysql east", "cassandra", "kafka"} {
		r.has(check.Failure, "connection", "{failure "+subject)
	}
}

func TestKafkaGetsNoTopic(t *testing.T) {
	brokers, name := testenv.Kafka(t), testenv.Name()
	for range 2 {
		r := run(t, false, "kafka: {brokers: [%q], topics: [%s]}", brokers[0], name)
		r.has(check.OK, "connection", brokers[0])
		r.has(check.Warning, "topics", name+".dead does not exist")
		r.has(check.Warning, "topics", name+" does not exist")
	}
}

func TestSourceTopics(t *testing.T) {
	brokers, plain, lossy := testenv.Kafka(t), testenv.Name(), testenv.Name()
	transport := &kafka.Transport{}
	defer transport.CloseIdleConnections()
	client := &kafka.Client{Addr: kafka.TCP(brokers...), Transport: transport}
	create := func(name string, settings map[string]string) report {
		topic := kafka.TopicConfig{Topic: name, NumPartitions: 2, ReplicationFactor: 1}
		for name, value := range settings {
			topic.ConfigEntries = append(topic.ConfigEntries, kafka.ConfigEntry{ConfigName: name, ConfigValue: value})
		}
		created, err := client.CreateTopics(t.Context(), &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{topic}})
		must(t, err)
		must(t, created.Errors[name])
		var r report
		testenv.Await(t, "the broker to hear of the topic", func() bool {
			r = run(t, false, "kafka: {brokers: [%q], topics: [%s]}", brokers[0], name)
			return len(r.on(check.OK, "topics")) > 0 && len(r.on(check.Warning, "privileges")) == 0
		})
		return r
	}
	defer func() {
		_, _ = client.DeleteTopics(t.Context(), &kafka.DeleteTopicsRequest{Topics: []string{plain, lossy}})
	}()

	r := create(plain, map[string]string{"retention.ms": "604800000"})
	r.has(check.OK, "topics", plain+" has 2 partitions")
	r.has(check.Warning, "replication", "a single replica")
	r.lacks(check.Warning, "retention")
	r.lacks(check.Warning, "durability")

	r = create(lossy, map[string]string{"retention.ms": "3600000", "retention.bytes": "5000000", "cleanup.policy": "compact,delete", "unclean.leader.election.enable": "true"})
	for _, text := range []string{"keeps records for 1h", "5000000 bytes", "is compacted"} {
		r.has(check.Warning, "retention", text)
	}
	r.has(check.Warning, "durability", "unclean")
}

func TestCassandra(t *testing.T) {
	hosts, keyspace := testenv.Cassandra(t), testenv.Name()
	with := func(settings string) report {
		return run(t, false, "cassandra: {hosts: [%q], keyspace: %s, %s}", hosts[0], keyspace, settings)
	}
	r := with("")
	r.has(check.OK, "version")
	r.has(check.Warning, "replication", "{datacenter1: 1}", "one node is down")
	with("replication: {datacenter1: 3}").has(check.Failure, "replication", "does not fit the nodes {datacenter1: 1}")
	with("local_dc: mars").has(check.Failure, "replication", "local_dc")

	cluster := gocql.NewCluster(hosts...)
	cluster.Timeout, cluster.ConnectTimeout = time.Minute, time.Minute
	session, err := cluster.CreateSession()
	must(t, err)
	defer session.Close()
	exec := func(statement string) { must(t, session.Query(strings.ReplaceAll(statement, "$", keyspace)).Exec()) }
	survey, err := cassandra.OpenSurvey(t.Context(), cassandra.Options{Hosts: hosts, Keyspace: keyspace})
	must(t, err)
	defer survey.Close()
	if sync := survey.CommitLogSync; !slices.Contains([]string{"periodic", "batch", "group"}, sync) || (sync == "periodic") != (len(r.on(check.Warning, "durability")) > 0) {
		t.Errorf("with commitlog_sync %q:\n%s", sync, r)
	}
	store, err := cassandra.Open(cassandra.Options{Hosts: hosts, Keyspace: keyspace})
	must(t, err)
	defer store.Close()
	defer exec("DROP KEYSPACE IF EXISTS $")
	must(t, store.Init(t.Context()))
	r = with("")
	if r.Verdict != check.Warning {
		t.Errorf("after init:\n%s", r)
	}
	r.has(check.Warning, "backup", "nodetool snapshot")
	r.lacks(check.Warning, "nodes")
	r = with("local_dc: datacenter1, replication: {datacenter1: 1, mars: 1}")
	r.has(check.Warning, "replication", "adds pods")
	r.has(check.Failure, "replication", "does not fit the nodes")

	exec("ALTER TABLE $.events WITH default_time_to_live = 60 AND compaction = {'class': 'TimeWindowCompactionStrategy'}")
	exec("ALTER KEYSPACE $ WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 2} AND durable_writes = false")
	r = with("replication: {datacenter1: 1}")
	r.has(check.Failure, "replication", "the keyspace has {datacenter1: 2}")
	r.has(check.Warning, "replication", "NetworkTopologyStrategy")
	r.has(check.Warning, "repair", "nodetool repair")
	exec("ALTER TABLE $.events WITH gc_grace_seconds = 0")
	with("").has(check.Warning, "repair", "gc_grace_seconds is 0")
	for topic, level := range map[string]check.Level{"retention": check.Failure, "durability": check.Failure, "compaction": check.Warning} {
		r.has(level, topic)
		for _, f := range r.on(level, topic) {
			exec(f.Fix)
		}
		with("").lacks(level, topic)
	}
}
