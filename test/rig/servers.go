//go:build linux

package rig

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/crossfade/crossfade/internal/testenv"
)

// Servers is a set from dev/servers.sh that one test has to itself, and so may stop: mysql1, mysql2 and cassandra.
type Servers struct {
	t      testing.TB
	script string
	offset int
	env    []string
}

const firstPort, ports = 21001, 10 // as in dev/servers.sh

// StartServers starts a private set, and removes it after the test. It skips where the tests on shared servers do.
func StartServers(t testing.TB) *Servers {
	t.Helper()
	s := newServers(t)
	s.Do("start mysql1 mysql2 cassandra")
	return s
}

// StartPods is StartServers for a set of just cassandra, in the data centre east, and cassandra2, in west.
// It returns their addresses too.
func StartPods(t testing.TB) (s *Servers, hosts []string) {
	t.Helper()
	s = newServers(t, "CROSSFADE_SERVERS_PODS=2")
	s.Do("start cassandra cassandra2")
	return s, []string{s.address(2), strings.Replace(s.address(2), "127.0.0.1", "127.0.0.2", 1)}
}

// StartCassandra is StartServers for a set of just cassandra, which nodetool can reach. It returns its address too.
func StartCassandra(t testing.TB) (s *Servers, hosts []string) {
	t.Helper()
	s = newServers(t, "CROSSFADE_SERVERS_JMX=1")
	s.Do("start cassandra")
	return s, []string{s.address(2)}
}

func newServers(t testing.TB, env ...string) *Servers {
	t.Helper()
	testenv.Cassandra(t)
	data, err := os.MkdirTemp("", "crossfade-servers")
	must(t, err)
	s := &Servers{t: t, script: filepath.Join(Root(t), "dev", "servers.sh")}
	testenv.Await(t, "free ports", func() bool {
		s.offset = 1000 + 10*rand.IntN(1000) // below the ports that the kernel hands out
		return s.portsAreFree()
	})
	s.env = append(os.Environ(), fmt.Sprint("CROSSFADE_SERVERS_OFFSET=", s.offset), "CROSSFADE_SERVERS_DATA="+data)
	s.env = append(s.env, env...)

	// This process removes the servers when its input closes, which also happens if the test is killed or times out.
	remover := exec.CommandContext(context.Background(), "sh", "-c", `cat; "$0" reset && rm -rf "$1"`, s.script, data)
	remover.Env, remover.SysProcAttr = s.env, &syscall.SysProcAttr{Setsid: true}
	input, err := remover.StdinPipe()
	must(t, err)
	must(t, remover.Start())
	t.Cleanup(func() {
		input.Close()
		must(t, remover.Wait())
	})
	return s
}

func (s *Servers) address(n int) string { return fmt.Sprint("127.0.0.1:", firstPort+s.offset+n) }

func (s *Servers) portsAreFree() bool {
	for n := range ports {
		listener, err := new(net.ListenConfig).Listen(s.t.Context(), "tcp", s.address(n))
		if err != nil {
			return false
		}
		listener.Close()
	}
	return true
}

// Stores returns a config with new databases and a new keyspace on these servers. The control server is mysql1.
func (s *Servers) Stores() Config {
	dsn := func(n int) string { return fmt.Sprintf("root@tcp(%s)/%s", s.address(n), testenv.Name()) }
	return NewConfig([]string{dsn(0), dsn(1)}, []string{s.address(2)})
}

// Do runs dev/servers.sh on this set, as in "stop cassandra", and returns its output.
func (s *Servers) Do(command string) []byte {
	s.t.Helper()
	cmd := exec.CommandContext(s.t.Context(), s.script, strings.Fields(command)...)
	cmd.Env = s.env
	output, err := cmd.CombinedOutput()
	if err != nil {
		s.t.Fatalf("dev/servers.sh %s: %v\n%s", command, err, output)
	}
	s.t.Logf("%s $ dev/servers.sh %s", clock(), command)
	return output
}
