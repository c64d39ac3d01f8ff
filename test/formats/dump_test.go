//go:build linux

package formats

import (
	"database/sql"
	"fmt"
	"regexp"
	"strings"
	"testing"

	_ "github.com/go-sql-driver/mysql"

	"github.com/crossfade/crossfade/test/rig"
)

// A dump is the servers' own DDL and the raw rows, as statements. No code of the product writes or reads it.
const endOfStatement = ";\n"

// keyspaceInDumps stands for the keyspace's name, which the state and the stamps record.
const keyspaceInDumps = "THE_KEYSPACE"

func statements(dump, keyspace string) []string {
	return strings.Split(strings.TrimSuffix(strings.ReplaceAll(dump, keyspaceInDumps, keyspace), endOfStatement), endOfStatement)
}

func openMySQL(t *testing.T, server rig.Server) *sql.DB {
	t.Helper()
	db, err := sql.Open("mysql", server.DSN)
	must(t, err)
	t.Cleanup(func() { db.Close() })
	return db
}

func execute(t *testing.T, db *sql.DB, statement string) (changed int64) {
	t.Helper()
	result, err := db.ExecContext(t.Context(), statement)
	must(t, err)
	changed, err = result.RowsAffected()
	must(t, err)
	return changed
}

// query returns each cell's bytes, or nil for NULL.
func query(t *testing.T, db *sql.DB, statement string) (all [][][]byte) {
	t.Helper()
	rows, err := db.QueryContext(t.Context(), statement)
	must(t, err)
	defer rows.Close()
	columns, err := rows.Columns()
	must(t, err)
	for rows.Next() {
		row, targets := make([][]byte, len(columns)), make([]any, len(columns))
		for i := range row {
			targets[i] = &row[i]
		}
		must(t, rows.Scan(targets...))
		all = append(all, row)
	}
	must(t, rows.Err())
	return all
}

var printable = regexp.MustCompile(`^[ -~]*$`)

// literal spells bytes as text where that is plain, since a review must be able to read them.
func literal(value []byte, textForm string, quote *strings.Replacer) string {
	switch {
	case value == nil:
		return "NULL"
	case printable.Match(value):
		return fmt.Sprintf(textForm, quote.Replace(string(value)))
	default:
		return fmt.Sprintf("0x%x", value)
	}
}

var definer = regexp.MustCompile(`DEFINER=\S+ `)

func dumpMySQL(t *testing.T, db *sql.DB) string {
	t.Helper()
	quote := strings.NewReplacer(`'`, `''`, `\`, `\\`)
	var dump strings.Builder
	for _, table := range query(t, db, "SELECT table_name, table_type FROM information_schema.tables WHERE table_schema = DATABASE() ORDER BY 2, 1") {
		name := string(table[0])
		dump.WriteString(definer.ReplaceAllString(string(query(t, db, "SHOW CREATE TABLE "+name)[0][1]), "") + endOfStatement)
		if string(table[1]) == "VIEW" {
			continue
		}
		var tuples []string
		for _, row := range query(t, db, "SELECT * FROM "+name) {
			var cells []string
			for _, cell := range row {
				cells = append(cells, literal(cell, "'%s'", quote))
			}
			tuples = append(tuples, "("+strings.Join(cells, ", ")+")")
		}
		if len(tuples) > 0 {
			dump.WriteString("INSERT INTO " + name + " VALUES\n" + strings.Join(tuples, ",\n") + endOfStatement)
		}
	}
	return dump.String()
}

// tableOption matches what follows a table's order. All but the comment is tuning, which differs between versions of Cassandra.
var tableOption = regexp.MustCompile(`\n    AND .*`)

func dumpCassandra(t *testing.T, config rig.Cassandra) string {
	t.Helper()
	session, quote := config.Connect(t), strings.NewReplacer(`'`, `''`)
	described, err := session.Query("DESCRIBE KEYSPACE " + config.Keyspace).Iter().SliceMap()
	must(t, err)
	var dump strings.Builder
	for _, object := range described {
		definition := tableOption.ReplaceAllStringFunc(object["create_statement"].(string), func(option string) string {
			if strings.Contains(option, "comment = ") {
				return option
			}
			return ""
		})
		dump.WriteString(strings.TrimSuffix(definition, ";") + endOfStatement)
		if object["type"] != "table" {
			continue
		}
		table := fmt.Sprint(config.Keyspace, ".", object["name"])
		iter := session.Query("SELECT * FROM " + table).Iter()
		for {
			row := map[string]any{}
			if !iter.MapScan(row) {
				break
			}
			var names, cells []string
			for _, column := range iter.Columns() {
				cell := fmt.Sprint(row[column.Name])
				if blob, ok := row[column.Name].([]byte); ok {
					if len(blob) == 0 && column.Name == "large" {
						continue
					}
					cell = literal(append([]byte{}, blob...), "textAsBlob('%s')", quote)
				}
				names, cells = append(names, column.Name), append(cells, cell)
			}
			fmt.Fprintf(&dump, "INSERT INTO %s (%s) VALUES (%s)%s", table, strings.Join(names, ", "), strings.Join(cells, ", "), endOfStatement)
		}
		must(t, iter.Close())
	}
	return dump.String()
}

func (f folder) restoreMySQL(t *testing.T, config rig.Config, dir string) {
	t.Helper()
	for _, server := range config.MySQL.Servers {
		db := openMySQL(t, server)
		for _, statement := range statements(f.text(t, dir+"/"+server.Name+".sql"), config.Cassandra.Keyspace) {
			execute(t, db, statement)
		}
	}
}

func (f folder) restoreCassandra(t *testing.T, config rig.Cassandra, dir string) {
	t.Helper()
	session := config.Connect(t)
	for _, statement := range statements(f.text(t, dir+"/cassandra.cql"), config.Keyspace) {
		must(t, session.Query(statement).Exec())
	}
}
