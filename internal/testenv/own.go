package testenv

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// OwnMySQL is a server that one test has to itself, and so may reconfigure and restart. Its root has no password.
type OwnMySQL struct {
	Port int
	// Data is the server's data directory, which also holds its socket, mysql.sock.
	Data string
	// Options is a file that may list further options for the next start, one a line.
	Options string
	// Do runs a command of dev/servers.sh on the server, such as stop.
	Do func(command string)
}

// usualPorts are those of dev/servers.sh.
var usualPorts = map[string]int{"mysql1": 21001, "mysql2": 21002, "mariadb": 21007, "mysql57": 21010}

// StartMySQL starts a server by its name in dev/servers.sh, and removes it after the test.
func StartMySQL(t testing.TB, name string) OwnMySQL {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	module, err := exec.CommandContext(t.Context(), "go", "env", "GOMOD").Output()
	if err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	s := OwnMySQL{Port: listener.Addr().(*net.TCPAddr).Port, Data: filepath.Join(dir, name, "data"), Options: filepath.Join(dir, name, "options")}
	_ = listener.Close()
	s.Do = func(command string) {
		script := exec.CommandContext(context.Background(), filepath.Join(filepath.Dir(string(module)), "dev", "servers.sh"), command, name)
		script.Env = append(os.Environ(), "CROSSFADE_SERVERS_DATA="+dir, fmt.Sprint("CROSSFADE_SERVERS_OFFSET=", s.Port-usualPorts[name]))
		if output, err := script.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
	}
	t.Cleanup(func() { s.Do("reset") })
	s.Do("start")
	return s
}
