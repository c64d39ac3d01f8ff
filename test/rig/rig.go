//go:build linux

// Package rig runs the three commands as real processes on real servers, under traffic that is checked against a ledger.
//
// A test makes a Site, starts its trackers and its Traffic, and then plays the operator. The package's TestMain must call Main.
package rig

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/crossfade/crossfade/internal/testenv"
)

// binDir holds the three commands. `make test` builds them once for all packages, and names their directory.
var binDir = os.Getenv(binVariable)

const binVariable = "CROSSFADE_TEST_BIN"

// Main runs a package's tests, and checks for leaked goroutines.
func Main(m *testing.M) {
	testenv.Main(m, func() error {
		if os.Getenv(binVariable) != "" {
			return nil
		}
		return os.RemoveAll(binDir)
	})
}

// Root returns the module's directory.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := root()
	must(t, err)
	return dir
}

var root = sync.OnceValues(func() (string, error) {
	file, err := exec.CommandContext(context.Background(), "go", "env", "GOMOD").Output()
	return filepath.Dir(strings.TrimSpace(string(file))), err
})

var raceDetector = sync.OnceValue(func() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
})

// build makes the commands unless binDir has them, with the race detector if the test has it.
var build = sync.OnceValue(func() error {
	if binDir != "" {
		return nil
	}
	module, err := root()
	if err != nil {
		return err
	}
	binDir, err = os.MkdirTemp("", "crossfade-bin")
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(context.Background(), "go", "build", "-buildvcs=false", fmt.Sprint("-race=", raceDetector()), "-o", binDir, "./cmd/...")
	cmd.Dir = module
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build the commands: %w\n%s", err, output)
	}
	return nil
})

var must = testenv.Must
