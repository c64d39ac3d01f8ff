//go:build linux

// Package deploy checks the files under deploy/, and the pages that go with them, against the real commands.
package deploy

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

const root = "../.."

var must = testenv.Must

// read returns the text of the files that the patterns match, of which each must match some.
func read(t *testing.T, patterns ...string) string {
	t.Helper()
	var all strings.Builder
	for _, pattern := range patterns {
		names, err := fs.Glob(os.DirFS(root), pattern)
		if err != nil || len(names) == 0 {
			t.Fatalf("no file is called %s: %v", pattern, err)
		}
		for _, name := range names {
			text, err := os.ReadFile(filepath.Join(root, name))
			must(t, err)
			all.Write(text)
		}
	}
	return all.String()
}

// find returns the first group of each match, of which there must be some.
func find(t *testing.T, pattern, text string) (found []string) {
	t.Helper()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	if found == nil {
		t.Fatalf("nothing matches %s in %.200q", pattern, text)
	}
	return found
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// tool runs another project's program, which must succeed.
func tool(t *testing.T, name string, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil {
		testenv.Missing(t, name)
	}
	output, err := exec.CommandContext(t.Context(), name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", name, args, err, output)
	}
	return string(output)
}
