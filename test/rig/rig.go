//go:build linux

// Package rig runs the three commands as real processes on real servers, under traffic that is checked against a ledger.
//
// A test makes a Site, starts its trackers and its Traffic, and then plays the operator. The package's TestMain must call Main.
package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/testenv"
)

// Patience bounds every wait. Only a failing test waits that long.
var Patience = 2 * time.Minute

var binDir string

// Main runs a package's tests, and removes the binaries afterwards.
func Main(m *testing.M) {
	var err error
	if binDir, err = os.MkdirTemp("", "crossfade-bin"); err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(binDir) }()
	m.Run()
}

// Root returns the module's directory.
func Root(t testing.TB) string {
	t.Helper()
	file, err := exec.CommandContext(t.Context(), "go", "env", "GOMOD").Output()
	must(t, err)
	return filepath.Dir(strings.TrimSpace(string(file)))
}

var built struct {
	sync.Once
	err error
}

// build makes the binaries once, with the race detector if the test has it.
func build(t testing.TB) {
	t.Helper()
	root := Root(t)
	built.Do(func() {
		info, _ := debug.ReadBuildInfo()
		race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
		cmd := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", fmt.Sprint("-race=", race), "-o", binDir, "./cmd/...")
		cmd.Dir = root
		if output, err := cmd.CombinedOutput(); err != nil {
			built.err = fmt.Errorf("build the commands: %w\n%s", err, output)
		}
	})
	must(t, built.err)
}

// Await waits until a condition holds. It gives up early if the test has failed meanwhile.
func Await(t testing.TB, what string, holds func() bool) {
	t.Helper()
	start := time.Now()
	for pause := 10 * time.Millisecond; !holds(); pause = min(2*pause, 250*time.Millisecond) {
		if t.Failed() || time.Since(start) > Patience {
			t.Fatalf("gave up after %s waiting for %s", time.Since(start).Round(time.Second), what)
		}
		time.Sleep(pause)
	}
}

var must = testenv.Must
