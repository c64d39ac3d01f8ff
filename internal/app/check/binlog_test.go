package check_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/crossfade/crossfade/internal/app/check"
	"github.com/crossfade/crossfade/internal/testenv"
)

const binaryLog = "binary log"

func TestTheBinaryLog(t *testing.T) {
	onEachServer(t, func(t *testing.T, d database) {
		account, err := mysql.ParseDSN(d.dsn)
		must(t, err)
		account.User = testenv.Name()
		d.exec(fmt.Sprintf(`CREATE TABLE orders (id INT AUTO_INCREMENT PRIMARY KEY, customer INT, at DATETIME);
			CREATE TABLE items (id INT PRIMARY KEY, customer INT, at DATETIME, parent INT, FOREIGN KEY (parent) REFERENCES orders (id) ON DELETE CASCADE);
			CREATE USER %[1]s@'127.0.0.1'; GRANT SELECT ON %s.* TO %[1]s@'127.0.0.1'`, account.User, account.DBName))
		t.Cleanup(func() { d.exec("DROP USER " + account.User + "@'127.0.0.1'") })
		with := func(binlog string, appendOnly bool) report {
			return run(t, false, `mysql: {servers: [{name: east, dsn: %q, binlog: %q}], tables: [
  {name: orders, user_id: customer, time: at, append_only: %[3]t}, {name: items, user_id: customer, time: at, append_only: %[3]t}]}`, account.FormatDSN(), binlog, appendOnly)
		}

		r := with("primary", true)
		r.lacks(check.Warning, binaryLog)
		r.has(check.OK, binaryLog, "need not be")
		r.has(check.OK, "indexes", "east/orders", "finds its new rows by id")
		r.has(check.Warning, "indexes", "east/items", "no auto-increment column")

		r = with("primary", false)
		r.has(check.Warning, binaryLog, "mysql east", "REPLICATION SLAVE", "orders, items", "append_only: true")
		d.exec(regexp.MustCompile("(?m)^GRANT .*").FindString(r.on(check.Warning, binaryLog)[0].Fix))
		r = with("primary", false)
		var format string
		must(t, d.db.QueryRowContext(t.Context(), "SELECT @@global.binlog_format").Scan(&format))
		if format != "ROW" { // as MariaDB comes, unless dev/servers.sh started it
			r.has(check.Warning, binaryLog, "cannot be followed: binlog_format is "+format+" on the server. ", "SET GLOBAL binlog_format='ROW'")
			return
		}
		r.has(check.OK, binaryLog, "mysql east", "can be followed")
		r.has(check.OK, binaryLog, "east/orders", "every change")
		r.has(check.Warning, binaryLog, "east/items", "ON DELETE CASCADE", "append_only: true")
		if strings.Contains(r.String(), "auto-increment") {
			t.Errorf("only an append_only table needs an increasing column:\n%s", r)
		}
		with("primary", true).lacks(check.Warning, binaryLog)
		with("off", false).has(check.Warning, binaryLog, "binlog: off")
	})
}
