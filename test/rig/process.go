//go:build linux

package rig

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/testenv"
)

// Process is a running command. It is killed when its test ends, and a race report fails that test.
type Process struct {
	t              testing.TB
	line           string
	cmd            *exec.Cmd
	stdout, stderr output
	done           chan struct{}
	took           time.Duration
}

type output struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buffer.String()
}

// Start runs one shell command in the site's directory, where crossfade.yaml lies.
func (s *Site) Start(line string) *Process {
	s.T.Helper()
	p := &Process{t: s.T, line: line, cmd: exec.CommandContext(s.life, "sh", "-c", "exec "+line), done: make(chan struct{})}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = s.dir, &p.stdout, &p.stderr
	p.cmd.Env = append(os.Environ(),
		"PATH="+binDir+string(filepath.ListSeparator)+os.Getenv("PATH"), "CROSSFADE_CONFIG="+configFile, "GORACE=atexit_sleep_ms=0")
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} // a test that times out runs no clean-up
	start := time.Now()
	must(s.T, p.cmd.Start())
	s.processes.Go(func() {
		defer close(p.done)
		_ = p.cmd.Wait() // the exit code is in ProcessState
		p.took = time.Since(start)
		if log := p.stderr.String(); strings.Contains(log, "WARNING: DATA RACE") {
			s.T.Errorf("`%s` has a data race:\n%s", line, log)
		}
	})
	return p
}

// Ended reports whether the process has exited.
func (p *Process) Ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Done is closed when the process has exited. Any goroutine may then call Wait.
func (p *Process) Done() <-chan struct{} { return p.done }

// AwaitOutput waits until the process has printed a text.
func (p *Process) AwaitOutput(text string) {
	p.t.Helper()
	testenv.Await(p.t, "`"+p.line+"` to print "+text, func() bool {
		ended := p.Ended()
		all := p.stdout.String() + p.stderr.String()
		if ended && !strings.Contains(all, text) {
			p.t.Fatalf("`%s` ended without printing %q:\n%s", p.line, text, all)
		}
		return strings.Contains(all, text)
	})
}

func (p *Process) signal(signal syscall.Signal) {
	p.t.Helper()
	p.t.Logf("%s %s: %s", clock(), signal, p.line)
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.t.Fatalf("`%s`: %v\n%s", p.line, err, p.stderr.String())
	}
}

// Pid returns the process's id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Terminate sends SIGTERM.
func (p *Process) Terminate() { p.signal(syscall.SIGTERM) }

// Kill ends the process with SIGKILL.
func (p *Process) Kill() {
	p.t.Helper()
	p.signal(syscall.SIGKILL)
	<-p.done
}

// Wait waits for the process to end.
func (p *Process) Wait() Result {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(testenv.Timeout):
		p.signal(syscall.SIGQUIT)
		<-p.done
		p.t.Fatalf("`%s` hung:\n%s", p.line, p.stderr.String())
	}
	cpu := p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()
	return Result{p.t, p.line, p.cmd.ProcessState.ExitCode(), p.stdout.String(), p.stderr.String(), p.took, cpu}
}

func clock() string { return time.Now().UTC().Format("15:04:05.000") }
