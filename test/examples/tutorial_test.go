//go:build linux

package examples

import (
	"context"
	"database/sql"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

var block = regexp.MustCompile("(?ms)^```(\\w+)\n(.*?)^```")

// clicksReader loads the sample table, and returns the DSN of an account that may only read it.
func clicksReader(t *testing.T, adminDSN string) string {
	db, err := sql.Open("mysql", adminDSN+"?multiStatements=true")
	must(t, err)
	account, err := mysql.ParseDSN(adminDSN)
	must(t, err)
	account.User, account.Passwd = testenv.Name(), testenv.Name()
	t.Cleanup(func() {
		_, _ = db.ExecContext(context.Background(), "DROP USER "+account.User+"@'127.0.0.1'")
		db.Close()
	})
	grant := fmt.Sprintf("CREATE USER %[1]s@'127.0.0.1' IDENTIFIED BY '%s'; GRANT SELECT ON clicks TO %[1]s@'127.0.0.1'", account.User, account.Passwd)
	_, err = db.ExecContext(t.Context(), read(t, example(t, "clicks.sql"))+grant)
	must(t, err)
	return account.FormatDSN()
}

// The page's commands run in one shell. What it shows as output must be printed, and what it shows as YAML is pasted.
func TestTutorial(t *testing.T) {
	t.Parallel()
	stores := rig.SharedStores(t)
	blocks := block.FindAllStringSubmatch(read(t, filepath.Join(rig.Root(t), "docs", "tutorial.md")), -1)
	script := strings.NewReplacer(
		"reader:password@tcp(127.0.0.1:3306)/shop", clicksReader(t, stores.MySQL.Servers[0].DSN),
		"127.0.0.1:9042", strings.Join(stores.Cassandra.Hosts, ","), "clicks_copy", stores.Cassandra.Keyspace,
	).Replace(blocks[0][2])
	var shown []string
	for _, b := range blocks[1:] {
		switch language, text := b[1], b[2]; language {
		case "sh":
			script += text
		case "yaml":
			script += "cat >> crossfade.yaml <<'END'\n" + text + "END\n"
			proposal, _, _ := strings.Cut(text, "timezone") // that guess depends on the server
			shown = append(shown, proposal)
		default:
			shown = append(shown, text)
		}
	}
	if len(shown) != 3 {
		t.Fatalf("want the mapping, the verdict and an event, but the page shows %q", shown)
	}
	site := rig.NewSite(t, rig.Config{})
	site.WriteFile("tutorial.sh", []byte(script))
	site.Run("sh -e tutorial.sh").Says(shown...)
}
