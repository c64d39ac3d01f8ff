package config

import (
	"regexp"
	"strings"
	"testing"
)

const secret = "hunter2"

func withDSN(dsn string) string { return "mysql:\n  servers:\n    - name: a\n      dsn: " + dsn + "\n" }

func withTable(settings string) string {
	return withDSN("/d") + "  tables:\n    - {name: t, user_id: u, time: at, " + settings + "}\n"
}

var mistakes = []struct{ text, want string }{
	{"\nretension: 1d", `c.yaml:2: unknown key "retension"; did you mean "retention"?`},
	{"kafka:\n  brokers: k\n  deadLetterTopic: x", `3: kafka: unknown key "deadLetterTopic"; did you mean "dead_letter_topic"?`},
	{"http:\n  port: 80", "2: http: unknown key port; the keys here are listen"},
	{"retention: 1d\n\nretention: 2d", "3: key retention is given twice, first on line 1"},
	{"\ninstance: ${UNSET_HERE}", "2: instance: the environment variable UNSET_HERE is not set"},
	{"instance: ${hunter2", "1: instance: write a variable as ${NAME}"},
	{"instance: ${A:-${B}}", "1: instance: write a variable as ${NAME}"},
	{"instance: a,b", "1: instance: must be up to"},
	{"instance: [a]", "1: instance: must be a single value"},
	{"- a", `1: expected "key: value" pairs`},
	{"http:\n  listen:8080", `1: http: expected "key: value" pairs`},
	{"indexes: {name: a}", "1: indexes: must be a list"},
	{"? [a]\n: b", "1: a key must be plain text"},
	{"http: &a {<<: *a}", "keys and values"},

	{"http:\n  listen: a:1\n  hosts: b\n bad: 1\nretention: 1d", "4: not valid YAML"},
	{"retention: 1d\nhttp:\n\tlisten: a:1", "3: not valid YAML: found character that cannot start any token; indent with spaces"},
	{"retention: 1d\n\nhttp: {listen: ${A}}\n\n", "3: not valid YAML: did not find expected ',' or '}'; inside { }"},
	{"instance: a\nretention:\u00a01d\nhttp: {}", "2: not valid YAML: could not find expected ':'; the line has a no-break space"},
	{"retention: 1d\n---\ninstance: a\n", "3: not valid YAML: a second document"},
	{"\n\ninstance: \xe9t\xe9\n\n", "3: not valid YAML"},

	{"retention: 400", "1: retention: must be a number with a unit"},
	{"http: {listen: 8080}", "http.listen: must be host:port"},
	{"http: {listen: 'a:99999'}", "http.listen: must be host:port"},
	{"http: {hosts: ['a:80']}", "http.hosts[0]: must be a host name"},
	{"events: {fields: {id: [a..b]}}", "events.fields.id[0]: must be a field's name"},
	{"migration: {shadow_percent: 101}", "must be from 0 to 100"},
	{"migration: {shadow_percent: NaN}", "must be from 0 to 100"},
	{"migration: {shadow_percent: 10%}", "must be a number"},
	{"indexes:\n- name: a\n- name: a", "3: indexes[1].name: repeats indexes[0].name, on line 2"},
	{"indexes:\n- name: a\n- field: a", "3: indexes[1].name: is missing"},
	{"indexes:\n- name: a/b", "2: indexes[0].name: must be up to 64"},
	{"indexes:\n- name: ..", "2: indexes[0].name: must be up to 64"},
	{"indexes:\n- name: " + strings.Repeat("a", 65), "2: indexes[0].name: must be up to 64"},
	{"indexes:\n- name: a\n  bucket: 59s", "3: indexes[0].bucket: must be at least 1m"},

	{"\nkafka:", "2: kafka.brokers: is missing"},
	{"kafka:\n  brokers:\n  - a\n  - SASL://u:hunter2@b:1", "4: kafka.brokers[1]: must be host:port"},
	{"kafka:\n  brokers: 9092", "2: kafka.brokers: must be host:port"},
	{"kafka: {brokers: k, topics: [a, a]}", "kafka.topics[1]: repeats"},
	{"kafka: {brokers: k, topics: a b}", "kafka.topics: must be up to 249"},
	{"kafka: {brokers: k, dead_letter_topic: events}", "kafka.dead_letter_topic: events is also one of the topics"},
	{"kafka: {brokers: k, topics: [a, a.dead]}", "kafka.dead_letter_topic: a.dead is also one of the topics"},

	{"cassandra: {hosts: c}", "cassandra.keyspace: is missing"},
	{"cassandra: {hosts: c, keyspace: 'a;b'}", "cassandra.keyspace: must be up to 48"},
	{"cassandra: {hosts: c, keyspace: k, replication: {a: 0}}", "cassandra.replication: must give"},
	{"cassandra: {hosts: c, keyspace: k, replication: {a: 1.5}}", "cassandra.replication.a: must be a whole number"},
	{"cassandra: {replication: {a: 1, '${UNSET_HERE:-a}': 2}}", "the key is given twice"},
	{"cassandra: {hosts: c, keyspace: k, local_dc: b, replication: {a: 1}}", "cassandra.local_dc: must be one of"},

	{withDSN("/d") + "  tables:\n  - {name: 'a_*', user_id: u, time: at}\n  - {name: '*_b', user_id: u, time: at}", "7: mysql.tables[1].name: *_b could match the same table as a_*"},
	{withTable("") + "  ignore: [t]", "mysql.ignore[0]: t is also under mysql.tables"},
	{"mysql:", "1: mysql.servers: is missing"},
	{withDSN(""), "4: mysql.servers[0].dsn: is missing"},
	{withDSN("u:hunter2@tcp(h)/"), "4: mysql.servers[0].dsn: must name a database"},
	{withDSN("u:hunter2@tcp(h:port)/d"), "must have a valid host and port"},
	{withDSN("u:hunter2/x@tcp(h)"), "must be a Go MySQL DSN"},
	{withDSN("u:hunter2@h:3306/d"), "must be a Go MySQL DSN"},
	{withDSN("u:hunter2@tcp(h)/d?strict=true"), "must be a Go MySQL DSN"},
	{withDSN("mysql://u:hunter2@h/d"), "not a URL"},
	{withDSN("*hunter2"), "4: not valid YAML: unknown anchor"},
	{withDSN("!hunter2"), "4: mysql.servers[0].dsn: YAML tags are not supported"},
	{withDSN("u:hunter2@/d") + "  control: u:hunter2@/d", "5: mysql.control: must be the name of one"},
	{withDSN("u:hunter2@/d") + "    - {name: a, dsn: /e}", "5: mysql.servers[1].name: repeats"},
	{withDSN("u:hunter2@/d") + "    - {name: b, dsn: 'v@tcp(127.0.0.1)/d'}", "5: mysql.servers[1].dsn: repeats"},
	{"mysql: {servers: ['u:hunter2@/d']}", `mysql.servers[0]: expected "key: value"`},
	{"mysql: {servers: [{dsn:u:hunter2@/d}]}", "unknown key (not shown)"},
	{"mysql: {servers: [{dsn: u:a,hunter2,b@/d}]}", "unknown key (not shown)"},
	{"mysql: {servers: [{name: 'u:hunter2@/d', dsn: a}]}", "mysql.servers[0].name: must be"},
	{withDSN("/d") + "      replica: mysql://u:hunter2@h/d", "5: mysql.servers[0].replica: must be a Go MySQL DSN and not a URL"},
	{withDSN("/d") + "      replica: u:hunter2@/d", "5: mysql.servers[0].replica: repeats mysql.servers[0].dsn"},

	{withDSN("/d") + "  tables: [{user_id: u, time: at}]", "5: mysql.tables[0].name: is missing"},
	{withDSN("/d") + "  tables: [{name: t, time: at}]", "5: mysql.tables[0].user_id: is missing"},
	{withDSN("/d") + "  tables: [{name: t, user_id: u}]", "5: mysql.tables[0].time: is missing"},
	{withTable("type: k, type_value: click"), "6: mysql.tables[0].type_value: cannot be given with type"},
	{withTable("timezone: hunter2"), "6: mysql.tables[0].timezone: must be a zone's name"},
	{withTable("timezone: Local"), "6: mysql.tables[0].timezone: must be a zone's name"},
	{withTable("columns: a, exclude: b"), "6: mysql.tables[0].exclude: cannot be given with columns"},
	{withTable("rename: {a: ''}"), "6: mysql.tables[0].rename: must give each column a new name"},
	{withTable("servers: [hunter2]"), "6: mysql.tables[0].servers[0]: must be the name of one of mysql.servers"},
	{withTable("servers: [a, a]"), "6: mysql.tables[0].servers[1]: repeats"},
	{withTable("") + "    - {name: t, user_id: v, time: at, servers: a}", "7: mysql.tables[1].name: repeats mysql.tables[0].name, on line 6"},
}

func TestMistakesAreNamedWithoutSecrets(t *testing.T) {
	for _, m := range mistakes {
		_, err := Parse("c.yaml", []byte(m.text))
		if err == nil || !strings.Contains(err.Error(), m.want) || strings.Contains(err.Error(), secret) {
			t.Errorf("%s\n got: %v\nwant: %s", m.text, err, m.want)
		}
	}
}

func TestProblemsComeTogetherInOrder(t *testing.T) {
	_, err := Parse("c.yaml", []byte("retention: 1\n"+strings.Repeat("instance: a\n", 30)))
	lines := strings.Split(err.Error(), "\n")
	if !strings.HasPrefix(lines[0], "c.yaml:1: retention") || lines[len(lines)-1] != "c.yaml:22: and 10 more from here on" {
		t.Error(err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	for _, m := range mistakes {
		f.Add(m.text)
	}
	located := regexp.MustCompile(`^c\.yaml:[1-9]\d*: \S`)
	f.Fuzz(func(t *testing.T, text string) {
		c, err := Parse("c.yaml", []byte(text))
		if err != nil {
			for line := range strings.Lines(err.Error()) {
				if !located.MatchString(line) {
					t.Fatalf("a problem without a line: %q", line)
				}
			}
			return
		}
		again := &source{}
		c.check(again)
		if again.err() != nil {
			t.Fatalf("the defaults break the rules: %v", again.err())
		}
	})
}
