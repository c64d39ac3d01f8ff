package config

import (
	"os"
	"strings"
	"testing"

	"github.com/go-sql-driver/mysql"
	"pgregory.net/rapid"
)

var token = strings.Repeat(secret, 5)

func TestAccessMistakesAreNamedWithoutSecrets(t *testing.T) {
	for text, want := range map[string]string{
		"http: {listen: '0.0.0.0:80'}":                                  "http.listen: is beyond loopback",
		"http: {tokens: {read: '${UNSET_HERE:-}'}}":                     "http.tokens: is empty",
		"http: {tokens: {read: hunter2}}":                               "http.tokens.read: must be 32 to 512",
		"http: {tokens: {read: 'Bearer " + token + "'}}":                "http.tokens.read: must be 32 to 512",
		"http: {tokens: {write: ['${UNSET_HERE:-}']}}":                  "http.tokens.write[0]: is missing",
		"http: {tokens: {" + token + ": write}}":                        "unknown key (not shown)",
		"http: {tokens: {erase: " + token + "}}":                        "http.tokens.erase: must give each token a name",
		"http: {tokens: {erase: {desk: hunter2}}}":                      "http.tokens.erase.desk: must be 32 to 512",
		"http: {tokens: {erase: {desk: '${UNSET_HERE:-}'}}}":            "http.tokens: is empty",
		"http: {tokens: {erase: {" + token + ": desk}}}":                "http.tokens.erase: each key is a token's name",
		"http: {tokens: {erase: {a: " + token + ", b: " + token + "}}}": "http.tokens.erase.b: repeats http.tokens.erase.a",
		"http: {tls: {}}": "http.tls: needs cert_file and key_file",
		"http: {tls: {cert_file: a, key_file: b, server_name: c}}":        "http.tls.server_name: is only for",
		"kafka: {brokers: k, tls: true}":                                  "kafka.tls: must be a section",
		"kafka: {brokers: k, tls: {cert_file: a}}":                        "kafka.tls: needs cert_file and key_file together",
		"kafka: {brokers: k, tls: {server_name: 'a:1'}}":                  "kafka.tls.server_name: must be a host name",
		"kafka: {brokers: k, tls: {key_file: '-----BEGIN hunter2'}}":      "kafka.tls.key_file: must be a file's path",
		"kafka: {brokers: k, sasl: {mechanism: hunter2}}":                 "kafka.sasl.mechanism: must be one of PLAIN",
		"kafka: {brokers: k, sasl: {mechanism: plain, username: u}}":      "kafka.sasl.password: is missing",
		"cassandra: {hosts: c, keyspace: k, password: hunter2}":           "cassandra.username: is missing",
		withDSN("u:hunter2@tcp(h)/d?tls=preferred"):                       "dsn: tls=preferred",
		withDSN("u:hunter2@/d?tls=true&allowFallbackToPlaintext=true"):    "dsn: tls=preferred",
		withDSN("u:hunter2@tcp(h)/d?tls=false") + "      tls: {}":         "dsn: its tls parameter contradicts",
		withDSN("u:hunter2@tcp(h)/d?tls=skip-verify") + "      tls: {} ":  "dsn: its tls parameter contradicts",
		withDSN("/d") + "      replica: u:hunter2@tcp(r)/d?tls=preferred": "replica: tls=preferred",
		withDSN("u:a@/hunter2@tcp(h)"):                                    "dsn: must name a database",
	} {
		_, err := Parse("c.yaml", []byte(text))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
			t.Errorf("%s\n got: %v\nwant: %s", text, err, want)
		}
	}
}

func TestListeningBeyondLoopbackNeedsTokens(t *testing.T) {
	for address, local := range map[string]bool{
		":80": true, "127.0.0.2:80": true, "[::1]:80": true, "LOCALHOST:80": true,
		"0.0.0.0:80": false, "[::]:80": false, "192.0.2.1:80": false, "localhost.example:80": false,
	} {
		if err := Default().Override(address, ""); (err == nil) != local || !local && !strings.HasPrefix(err.Error(), "--listen is beyond loopback") {
			t.Errorf("%s without tokens: %v", address, err)
		}
		if err := mustParse(t, "http: {tokens: {read: "+token+"}}").Override(address, ""); err != nil {
			t.Errorf("%s with tokens: %v", address, err)
		}
	}
}

func TestAnyPasswordIsKept(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		password := rapid.StringOfN(rapid.RuneFrom([]rune("@/:()?&=%$#{},'\"\\ \n\tétcp")), 1, 30, -1).Draw(r, "password")
		t.Setenv("P", password)
		c := mustParse(t, withDSN("u:${P}@tcp(h)/d?tls=true")+`
cassandra: {hosts: c, keyspace: k, username: u, password: "${P}"}
kafka: {brokers: k, sasl: {mechanism: plain, username: u, password: "${P}"}}`)
		dsn, err := mysql.ParseDSN(c.MySQL.Servers[0].DSN)
		if err != nil || dsn.Passwd != password || c.Cassandra.Password != password || c.Kafka.SASL.Password != password {
			r.Fatalf("got %+v, %q and %q: %v", dsn, c.Cassandra.Password, c.Kafka.SASL.Password, err)
		}
	})
}

func TestTLSFiles(t *testing.T) {
	if settings, err := mustParse(t, "kafka:\n  brokers: k\n  tls:").Kafka.TLS.Client(); err != nil || settings == nil || settings.InsecureSkipVerify {
		t.Errorf("an empty section gives %v, %v", settings, err)
	}
	for section, want := range map[string]string{
		"{ca_file: ca.pem}":                    "tls.ca_file: open /etc/crossfade/ca.pem",
		"{ca_file: " + os.DevNull + "}":        "holds no certificate",
		"{cert_file: a.pem, key_file: /a.key}": "tls.cert_file and key_file: open /etc/crossfade/a.pem",
	} {
		if _, err := mustParse(t, "kafka: {brokers: k, tls: "+section+"}").Kafka.TLS.Client(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", section, err, want)
		}
	}
}
