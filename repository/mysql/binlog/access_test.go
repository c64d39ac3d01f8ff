package binlog

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	mysqldriver "github.com/go-sql-driver/mysql"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/mysql"
	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

// lacks checks that a log is unavailable for some reasons, and returns the fix.
func (f *fixture) lacks(l *Log, reasons ...string) string {
	f.Helper()
	_, startErr := l.Start(f.Context())
	_, openErr := l.Open(f.Context(), f.at)
	unavailable, ok := errors.AsType[*driver.LogUnavailable](l.Check(f.Context()))
	if !ok || fmt.Sprint(startErr) != unavailable.Error() || fmt.Sprint(openErr) != unavailable.Error() {
		f.Fatalf("check: %v; start: %v; open: %v", unavailable, startErr, openErr)
	}
	for _, reason := range reasons {
		if !strings.Contains(unavailable.Reason, reason) {
			f.Errorf("%q is not among the reasons: %s", reason, unavailable.Reason)
		}
	}
	return unavailable.Fix
}

// upload returns the name under which LOAD DATA LOCAL finds some content.
func (f *fixture) upload(content string) string {
	name := testenv.Name()
	mysqldriver.RegisterReaderHandler(name, func() io.Reader { return strings.NewReader(content) })
	return "Reader::" + name
}

func (o own) restartWith(options ...string) {
	o.Do("kill")
	o.check(os.WriteFile(o.Options, []byte(strings.Join(options, "\n")), 0o600))
	o.Do("start")
}

func testSettings(o own) {
	o.start()
	o.exec("SET GLOBAL binlog_format=MIXED, GLOBAL binlog_row_image=NOBLOB")
	reasons := []string{"binlog_format is MIXED", "binlog_row_image is NOBLOB"}
	if !o.mariaDB() {
		o.exec("SET GLOBAL binlog_order_commits=OFF")
		reasons = append(reasons, "binlog_order_commits is OFF")
	}
	for fix := range strings.SplitSeq(o.lacks(o.log, reasons...), "; ") {
		statement, _, _ := strings.Cut(fix, ",")
		o.exec(statement)
	}
	o.check(o.log.Check(o.Context()))

	if o.mySQL8() {
		o.exec("SET GLOBAL binlog_expire_logs_seconds=172800")
	} else {
		o.exec("SET GLOBAL expire_logs_days=2")
	}
	if extent, err := o.log.Describe(o.Context(), o.at.Offset); err != nil || extent.Retention != 48*time.Hour || extent.UnreadBytes != 0 {
		o.Errorf("%+v, %v", extent, err)
	}

	if !o.mariaDB() { // which starts soonest
		return
	}
	o.restartWith("--skip-log-bin")
	o.lacks(o.log, "log_bin is OFF")
	if _, err := o.log.End(o.Context()); !strings.Contains(fmt.Sprint(err), "log_bin is OFF") {
		o.Error(err)
	}
	o.restartWith("--binlog-ignore-db=scratch")
	o.lacks(o.log, "binlog_ignore_db")
	o.restartWith("--lower-case-table-names=1")
	o.start()
	o.exec("INSERT INTO SHOP.T (id) VALUES (1); CREATE TABLE M_1 LIKE T; INSERT INTO M_1 (id) VALUES (2); TRUNCATE Shop.T")
	o.unread("+t/1, +m_1/2, dropped t")
	o.exec("DROP TABLE M_1")
	o.unread("dropped m_1")
	o.restartWith()
}

const password = "s3cret-Pa55"

func (o own) addAccount(name, requirement string) {
	o.exec(fmt.Sprintf("CREATE USER %s IDENTIFIED BY '%s' %s; GRANT SELECT ON shop.* TO %[1]s", name, password, requirement))
}

func testGrants(o own) {
	o.start()
	o.addAccount("`a@b`@`127.0.0.1`", "")
	account := mysql.Server{DSN: fmt.Sprintf("a@b:%s@tcp(127.0.0.1:%d)/shop", password, o.Port)}
	asks := "REPLICATION CLIENT"
	if o.mariaDB() {
		asks = "BINLOG MONITOR"
	}
	if fix := o.lacks(o.newLog(account, nil), asks, "REPLICATION SLAVE"); fix != "GRANT "+asks+", REPLICATION SLAVE ON *.* TO `a@b`@`127.0.0.1`" {
		o.Error(fix)
	}

	// It takes less to ask where the log ends. A new right reaches only new sessions.
	o.exec("GRANT " + asks + " ON *.* TO `a@b`@`127.0.0.1`")
	l := o.newLog(account, nil)
	end, err := l.End(o.Context())
	o.check(err)
	_, err = l.Describe(o.Context(), o.at.Offset)
	o.check(err)
	o.exec(o.lacks(l, "REPLICATION SLAVE"))
	o.log = l
	o.exec("INSERT INTO t (id) VALUES (1)")
	before := o.at.Offset
	if o.unread("+t/1"); l.Reached(before, end) || !l.Reached(o.at.Offset, end) {
		o.Errorf("%s is not between %s and %s", end, before, o.at.Offset)
	}

	// A table that the account may not read holds up no other, and is taken up once it may.
	o.exec("CREATE TABLE m_1 LIKE t; CREATE USER narrow@`127.0.0.1`; GRANT SELECT ON m_1 TO narrow@`127.0.0.1`;" +
		" GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO narrow@`127.0.0.1`")
	o.log = o.newLog(mysql.Server{DSN: fmt.Sprintf("narrow@tcp(127.0.0.1:%d)/shop", o.Port)}, nil)
	o.log.options.Database, err = oldtable.NewDatabase(oldtable.Options{Server: "east", Primary: o.log.source},
		[]oldtable.Mapping{{Name: "t", UserID: "u", Time: "at"}, {Name: "m_1", UserID: "u", Time: "at"}}, nil)
	o.check(err)
	o.start()
	o.exec("INSERT INTO t (id) VALUES (2); INSERT INTO m_1 (id) VALUES (1)")
	if o.expect("+m_1/1"); !strings.Contains(o.last.Unfollowable["east/t"], "denied") {
		o.Errorf("unfollowable: %v", o.last.Unfollowable)
	}
	o.exec("GRANT SELECT ON t TO narrow@`127.0.0.1`; INSERT INTO t (id) VALUES (3)")
	o.unread("rewritten t, +t/3")
	o.exec("DROP TABLE m_1")
}

func testConnections(o own) {
	o.addAccount("anyone@localhost", "")
	o.exec("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO anyone@localhost")
	socket, err := os.MkdirTemp("", "") // a socket's path must be short
	o.check(err)
	defer func() { _ = os.RemoveAll(socket) }()
	o.check(os.Symlink(o.Data, filepath.Join(socket, "d")))
	servers := []mysql.Server{{DSN: "anyone:" + password + "@unix(" + socket + "/d/mysql.sock)/shop"}}

	if o.mySQL8() {
		trusted := o.installCertificate()
		o.addAccount("secure", "REQUIRE SSL")
		o.addAccount("plain", "")
		o.exec("CREATE USER older IDENTIFIED WITH sha256_password BY '" + password + "'; GRANT SELECT ON shop.* TO older")
		o.exec("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO secure, plain, older")
		address := fmt.Sprintf(":%s@tcp(127.0.0.1:%d)/shop", password, o.Port)
		servers = append(servers, mysql.Server{DSN: "plain" + address}, mysql.Server{DSN: "secure" + address, TLS: trusted},
			mysql.Server{DSN: "secure" + address + "?tls=skip-verify"}, mysql.Server{DSN: "older" + address}, mysql.Server{DSN: "older" + address, TLS: trusted})

		h, err := o.log.head(o.Context())
		o.check(err)
		for refusal, server := range map[string]mysql.Server{
			"certificate":   {DSN: "secure" + address + "?tls=true"},
			"Access denied": {DSN: "secure" + address},
		} {
			if _, err := o.newLog(server, nil).created(o.Context(), h.place); !strings.Contains(fmt.Sprint(err), refusal) || strings.Contains(err.Error(), password) {
				o.Errorf("want %s, got %v", refusal, err)
			}
		}
	}
	o.start()
	for i, server := range servers {
		h, err := o.log.head(o.Context())
		o.check(err)
		o.log = o.newLog(server, nil)
		o.exec("FLUSH PRIVILEGES") // so that caching_sha2_password wants the whole exchange
		_, err = o.log.created(o.Context(), h.place)
		o.check(err)
		o.exec(fmt.Sprintf("INSERT INTO t (id) VALUES (%d)", i))
		o.unread(fmt.Sprintf("+t/%d", i))
	}
}

// installCertificate gives MySQL 8 a certificate for its address, and returns the settings of a client that trusts it.
func (o own) installCertificate() *tls.Config {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	o.check(err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	template.Subject.CommonName = "server"
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	o.check(err)
	encodedKey, err := x509.MarshalPKCS8PrivateKey(key)
	o.check(err)
	public, path := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), filepath.Join(o.Data, "own.pem")
	o.check(os.WriteFile(path, append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encodedKey}), public...), 0o600))
	o.exec(fmt.Sprintf("SET GLOBAL ssl_cert='%s', GLOBAL ssl_key='%[1]s', GLOBAL ssl_ca='%[1]s'; ALTER INSTANCE RELOAD TLS", path))
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(public)
	return config
}
