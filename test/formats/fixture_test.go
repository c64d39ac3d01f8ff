//go:build linux

// Package formats opens what earlier releases stored, through the commands. Each folder of testdata/formats holds
// the fixtures of one release; docs/storage.md says when they may be renewed.
package formats

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

var renewing = os.Getenv("CROSSFADE_RENEW_FIXTURES") != ""

// folder holds one release's fixtures.
type folder string

const (
	fixtures = "../../testdata/formats"
	// current is the folder of the formats that this release writes.
	current folder = fixtures + "/v2"
)

func eachFolder(t *testing.T, test func(*testing.T, folder)) {
	t.Parallel()
	names, err := filepath.Glob(fixtures + "/v*")
	must(t, err)
	if len(names) == 0 {
		t.Fatalf("%s has no fixtures", fixtures)
	}
	for _, name := range names {
		t.Run(filepath.Base(name), func(t *testing.T) { test(t, folder(name)) })
	}
}

func (f folder) bytes(t *testing.T, name string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(string(f), name))
	must(t, err)
	return content
}

func (f folder) writeBytes(t *testing.T, name string, content []byte) {
	t.Helper()
	must(t, os.WriteFile(filepath.Join(string(f), name), content, 0o644))
}

// A text fixture spells a long run of one character as «x×17000», which keeps a large body or a sketch small.
var run = regexp.MustCompile(`«(.)×(\d+)»`)

func (f folder) text(t *testing.T, name string) string {
	t.Helper()
	return run.ReplaceAllStringFunc(string(f.bytes(t, name)), func(match string) string {
		parts := run.FindStringSubmatch(match)
		count, err := strconv.Atoi(parts[2])
		must(t, err)
		return strings.Repeat(parts[1], count)
	})
}

func shorten(text string) string {
	const shortestRun = 32
	var short strings.Builder
	for text != "" {
		first := text[:1]
		count := len(text) - len(strings.TrimLeft(text, first))
		if count >= shortestRun {
			fmt.Fprintf(&short, "«%s×%d»", first, count)
		} else {
			count = 1
			short.WriteString(first)
		}
		text = text[count:]
	}
	return short.String()
}

// newSite makes a site with the indexes of the fixtures, and the files that their scripts import.
func (f folder) newSite(t *testing.T, config rig.Config) *rig.Site {
	t.Helper()
	config.Indexes = []rig.Index{{Name: "click_id"}, {Name: "campaign_id", Bucket: "24h"}}
	site := rig.NewSite(t, config)
	for _, name := range []string{"events.jsonl", "no-ids.csv", "late.jsonl"} {
		site.WriteFile(name, []byte(f.text(t, name)))
	}
	return site
}

// play runs the lines of a script that start with "$ ", and compares what they print with the lines that follow them.
// Lines that start with # are comments.
func (f folder) play(t *testing.T, site *rig.Site, name string) {
	t.Helper()
	script := string(f.bytes(t, name))
	var played strings.Builder
	for line := range strings.Lines(script) {
		if command, ok := strings.CutPrefix(line, "$ "); ok {
			played.WriteString(line + shorten(f.answer(t, site, strings.TrimSpace(command))))
		} else if strings.HasPrefix(line, "#") || line == "\n" {
			played.WriteString(line)
		}
	}
	if renewing && f == current {
		f.writeBytes(t, name, []byte(played.String()))
	} else if diff := cmp.Diff(strings.Split(script, "\n"), strings.Split(played.String(), "\n")); diff != "" {
		t.Fatalf("%s/%s (-stored +now):\n%s", f, name, diff)
	}
}

// storedParts names the members of a command's answer that come from what is stored. The rest may change between releases.
var storedParts = map[string][]string{
	"migrator status --json":   {"phase", "percent", "since", "retired", "mysql", "cassandra", "debt", "quarantined", "jobs"},
	"migrator backfill --json": {"read", "written", "expired", "quarantined"},
	rollupCommand:              {"buckets"},
	"verifier run --json":      {"verdict", "checked", "missing", "extra", "altered", "stale", "quarantined"},
}

func (f folder) answer(t *testing.T, site *rig.Site, command string) string {
	t.Helper()
	if path, ok := strings.CutPrefix(command, "GET "); ok {
		tracker := site.StartTracker("reader")
		defer tracker.Stop()
		return strings.TrimSpace(string(tracker.Get(strings.Replace(path, "CURSOR", f.cursor(t), 1)).Body)) + "\n"
	}
	result := site.Try(command)
	if result.Code > 1 {
		result.Exits(0)
	}
	if storedParts[command] == nil {
		return result.Stdout
	}
	var members map[string]json.RawMessage
	must(t, json.Unmarshal([]byte(result.Stdout), &members))
	var lines strings.Builder
	for _, name := range storedParts[command] {
		fmt.Fprintf(&lines, "%s: %s\n", name, members[name])
	}
	return lines.String()
}

func (f folder) cursor(t *testing.T) string { return strings.TrimSpace(f.text(t, "cursor.txt")) }

var must = testenv.Must
