package mysqlrow

import (
	"errors"
	"strings"
	"testing"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/mysql"
)

func TestCheck(t *testing.T) {
	for query, want := range map[string]string{
		"select a from t where id = ?;":                                   "",
		"/* why? */ (SELECT 'into?', `update`, t.lock FROM t WHERE id=?)": "",
		"WITH x AS (SELECT ? AS k) SELECT * FROM x -- delete?":            "",
		"":                                      "must be a SELECT",
		"CALL p(?)":                             "must be a SELECT",
		"SELECT ? INTO OUTFILE 'f'":             "only reads",
		"SELECT ? /*! , 1 */":                   "only reads",
		"SELECT ?; DROP TABLE t":                "only reads",
		"SELECT a FROM t WHERE id=? FOR UPDATE": "only reads",
		"WITH x AS (SELECT ?) DELETE FROM t":    "only reads",
		"SELECT a FROM t WHERE id = '?'":        "exactly one",
		"SELECT ?, ?":                           "exactly one",
	} {
		if err := Check(query); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", query, err, want)
		}
	}
}

func TestLoads(t *testing.T) { testenv.OnEachMySQL(t, testServer) }

func testServer(t *testing.T, dsn string) {
	source, err := Open(mysql.Server{Name: "east", DSN: dsn})
	if err != nil {
		t.Fatal(err)
	}
	defer source.Close()
	for _, statement := range []string{
		`CREATE TABLE t (id BIGINT PRIMARY KEY, plain INT, name VARCHAR(20) CHARSET latin1, u BIGINT UNSIGNED, flag TINYINT(1), d DECIMAL(38,19),
			z DECIMAL(6,2) ZEROFILL, f FLOAT, bits BIT(10), y YEAR, raw VARBINARY(8), at DATETIME(6), day DATE, span TIME, choice ENUM('a','b'))`,
		`INSERT INTO t VALUES (9007199254740993, 17, 'é"<', 18446744073709551615, 127, 1234567890123456789.0123456789012345678, 0.5, 1.2345678,
			513, 2027, X'00ff', '2027-01-02 03:04:05.12', '2027-00-00', '-100:00:01', 'b')`,
		`INSERT INTO t (id, name) VALUES (0, ''), (17, NULL), (9007199254740992, 'neighbour')`,
		`CREATE FUNCTION wipe(k INT) RETURNS INT DETERMINISTIC BEGIN DELETE FROM t; RETURN k; END`,
	} {
		if _, err := source.db.ExecContext(t.Context(), statement); err != nil {
			t.Fatal(err)
		}
	}
	load := func(query, key string) (string, error) {
		loader, err := source.Loader(query)
		if err != nil {
			t.Fatal(err)
		}
		value, _, err := loader(t.Context(), key)
		return string(value), err
	}
	for query, want := range map[string]string{
		"SELECT wipe(?)":                       "tries to write",
		"SELECT FROM WHERE ?":                  "syntax error",
		"SELECT nope FROM t WHERE id = ?":      "does not exist",
		"SELECT (SELECT id FROM t) AS id, ? k": "error 1242",
	} {
		if _, err := load(query, "1"); !strings.Contains(Cause(err), want) {
			t.Errorf("%s: %v is explained as %q", query, err, Cause(err))
		}
	}
	const byID = "SELECT name FROM t WHERE id = ?"
	for _, c := range []struct{ query, key, want string }{
		{"SELECT * FROM t WHERE id = ?", "9007199254740993", `{"id":9007199254740993,"plain":17,"name":"é\"<","u":18446744073709551615,"flag":127,` +
			`"d":1234567890123456789.0123456789012345678,"z":0.50,"f":1.2345678,"bits":513,"y":2027,"raw":"AP8=",` +
			`"at":"2027-01-02T03:04:05.120Z","day":"2027-00-00","span":"-100:00:01","choice":"b"}`},
		{byID, "9007199254740992", `{"name":"neighbour"}`},
		{byID, "0", `{"name":""}`},
		{byID, "17", `{"name":null}`},
		{byID, "18", ""},
		{byID, "17abc", ""},
		{byID, "abc", ""},
		{byID, "😀", ""},
		{byID, "17.4", ""},
		{byID, "17' OR '1'='1", ""},
		{byID, "17" + strings.Repeat("x", 500), ""},
		{"SELECT id FROM t WHERE plain = ?", "17abc", ""},
		{"SELECT id FROM t WHERE name = ?", "😀", ""},
		{"SELECT ? AS k, 'x' + 1 AS n", "it's", `{"k":"it's","n":1}`},
	} {
		if got, err := load(c.query, c.key); got != c.want || err != nil {
			t.Errorf("%s with %.20q: got %s, %v, want %s", c.query, c.key, got, err, c.want)
		}
	}
	for _, query := range []string{"SELECT id FROM t WHERE id >= ?", "SELECT id, id FROM t WHERE id = ?"} {
		if _, err := load(query, "0"); !errors.Is(err, ErrUnfit) || strings.Contains(err.Error(), "east") {
			t.Errorf("%s: got %v", query, err)
		}
	}
}
