//go:build linux

// Package bench measures the commands as real processes on real servers. docs/performance.md says how to run it.
// Each benchmark runs once, whatever b.N is, and prints a table.
package bench

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

var (
	size   = flag.Int("events", 600_000, "the usual number of events")
	rounds = flag.Int("rounds", 3, "how often each rival does each job")
	warmUp = flag.Duration("warm-up", 2*time.Minute, "how long Cassandra gets load before anything counts")
)

func TestMain(m *testing.M) {
	if hosts := os.Getenv(relayVariable); hosts != "" {
		serveRelay(strings.Split(hosts, ","))
		return
	}
	testenv.Timeout = time.Hour
	rig.Main(m)
}

func must(b testing.TB, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// cost is what one run of a job took.
type cost struct {
	took, cpu time.Duration
	// servers is the CPU time of everything else on the machine.
	servers time.Duration
	peakMiB int
}

func (c cost) rate(events int) float64 { return float64(events) / c.took.Seconds() }

func (c cost) describe(events int) string {
	return fmt.Sprintf("%7.0f events/s %6.1f µs CPU/event, and %5.1f in servers %5d MiB", c.rate(events), each(c.cpu, events), each(c.servers, events), c.peakMiB)
}

// each returns the microseconds that fall to one event.
func each(total time.Duration, events int) float64 {
	return float64(total.Microseconds()) / float64(events)
}

// machineCPU returns how long the cores have been busy since the machine started.
func machineCPU() time.Duration {
	stat, _ := os.ReadFile("/proc/stat")
	var user, nice, system, idle, ioWait, irq, softIRQ time.Duration
	_, _ = fmt.Sscanf(string(stat), "cpu %d %d %d %d %d %d %d", &user, &nice, &system, &idle, &ioWait, &irq, &softIRQ)
	return (user + nice + system + irq + softIRQ) * 10 * time.Millisecond
}

// processCPU returns what a live process has used.
func processCPU(pid int) time.Duration {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	user, _ := strconv.Atoi(fields[11])
	system, _ := strconv.Atoi(fields[12])
	return time.Duration(user+system) * 10 * time.Millisecond
}

// median takes the middle time and CPU, and the highest memory.
func median(costs []cost) (middle cost) {
	var took, cpu, servers []time.Duration
	for _, c := range costs {
		took, cpu, servers = append(took, c.took), append(cpu, c.cpu), append(servers, c.servers)
		middle.peakMiB = max(middle.peakMiB, c.peakMiB)
	}
	middle.took, middle.cpu, middle.servers = quantile(took, 0.5), quantile(cpu, 0.5), quantile(servers, 0.5)
	return middle
}

func quantile(samples []time.Duration, q float64) time.Duration {
	return slices.Sorted(slices.Values(samples))[int(q*float64(len(samples)))]
}

// peakMiB returns a live process's highest resident memory. The kernel's figure at exit would include its parent's.
func peakMiB(pid int) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, found := bytes.Cut(status, []byte("VmHWM:"))
	if !found {
		return 0
	}
	kib, _ := strconv.Atoi(string(bytes.Fields(rest)[0]))
	return kib / 1024
}

// measure runs a command from its start until it ends or, if done is not nil, until that says so.
func measure(site *rig.Site, line string, done func() bool) (c cost, result rig.Result) {
	site.T.Helper()
	busy, start, process := machineCPU(), time.Now(), site.Start(line)
	for !process.Ended() && (done == nil || !done()) {
		c.peakMiB = max(c.peakMiB, peakMiB(process.Pid()))
		time.Sleep(25 * time.Millisecond)
	}
	c.took, c.peakMiB = time.Since(start), max(c.peakMiB, peakMiB(process.Pid()))
	if !process.Ended() {
		process.Terminate()
	}
	result = process.Wait()
	if result.Code != 0 || (done != nil && !done()) {
		site.T.Fatalf("`%s` exited with %d:\n%s%s", line, result.Code, result.Stdout, result.Stderr)
	}
	c.cpu, c.servers = result.CPU, machineCPU()-busy-result.CPU
	return c, result
}

// scope runs work and then its clean-ups, so that one round's data is gone before the next begins.
func scope(b testing.TB, work func(testing.TB)) {
	s := &scoped{TB: b}
	defer func() {
		for len(s.cleanups) > 0 { // a clean-up may add another
			last := len(s.cleanups) - 1
			cleanup := s.cleanups[last]
			s.cleanups = s.cleanups[:last]
			cleanup()
		}
	}()
	work(s)
}

type scoped struct {
	testing.TB
	cleanups []func()
}

func (s *scoped) Cleanup(cleanup func()) { s.cleanups = append(s.cleanups, cleanup) }

// Logf is silent: a benchmark prints its log even when it passes.
func (s *scoped) Logf(string, ...any) {}
