package cli

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

var programs = map[string]Program{"tracker": Tracker, "migrator": Migrator, "verifier": Verifier}

// shell runs commands in a folder of their own, on the embedded store.
type shell struct {
	t     *testing.T
	stdin string
}

func newShell(t *testing.T, config string) *shell {
	t.Chdir(t.TempDir())
	t.Setenv("CROSSFADE_CONFIG", "")
	s := &shell{t: t}
	s.file("crossfade.yaml", config)
	return s
}

func (s *shell) file(name, content string) {
	if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
		s.t.Fatal(err)
	}
}

// run checks the exit code, and that the two outputs together hold each of the wanted texts. It returns the first.
func (s *shell) run(line string, code int, wanted ...string) string {
	s.t.Helper()
	var out, errOut bytes.Buffer
	words := strings.Fields(line)
	got := (&App{In: strings.NewReader(s.stdin), Out: &out, Err: &errOut}).Run(s.t.Context(), programs[words[0]], words[1:])
	if got != code {
		s.t.Fatalf("%s: exit code %d, want %d\n%s%s", line, got, code, &out, &errOut)
	}
	for _, text := range wanted {
		if !strings.Contains(out.String()+errOut.String(), text) {
			s.t.Fatalf("%s: no %q in\n%s%s", line, text, &out, &errOut)
		}
	}
	return out.String()
}

const clicks = `user_id,id,time,campaign,cost
007,a,2027-01-01 10:00,17,0.35
007,b,2027-01-01 11:00,18,1.50
,c,2027-01-01 12:00,17,0
`

func TestImportReadAndExport(t *testing.T) {
	s := newShell(t, "indexes: [{name: campaign}]")
	s.run("tracker user 007", ExitFailed, "no embedded one")
	var zipped bytes.Buffer
	writer := gzip.NewWriter(&zipped)
	_, _ = writer.Write([]byte(clicks))
	_ = writer.Close()
	s.file("clicks.csv.gz", zipped.String())
	for range 2 {
		s.run("tracker import clicks.csv.gz --numbers cost --json", ExitRefused, `{"accepted":2,"rejected":1,"expired":0}`, "clicks.csv.gz: line 4: ", "user_id")
	}
	const first = `{"id":"a","user_id":"007","time":"2027-01-01T10:00:00Z","type":"event","event_version":1,"attributes":{"campaign":"17","cost":0.35}}` + "\n"
	if got := s.run("tracker lookup campaign 17 --json", ExitDone); got != first {
		t.Errorf("the lookup is %s", got)
	}
	if got := s.run("tracker user 007 --json --to 2027-01-01T11:00", ExitDone); got != first {
		t.Errorf("the history before 11:00 is %s", got)
	}
	s.run("tracker lookup colour red", ExitFailed, `unknown index "colour"`, "campaign")

	s.stdin = `{"id":"a","user_id":"007","time":"2027-01-01T10:00:00Z","event_version":2,"retracted":true}`
	s.run("tracker import -", ExitDone, "1 accepted, 0 rejected")
	s.run("tracker lookup campaign 17", ExitDone, "no events")
	latest, all := s.run("tracker export", ExitDone), s.run("tracker export --versions all", ExitDone)
	if strings.Count(latest, "\n") != 1 || strings.Count(all, "\n") != 3 {
		t.Errorf("exported\n%s\nand\n%s", latest, all)
	}
	s.run("verifier run --json", ExitDone, `"verdict":"equal"`)

	other := newShell(t, "events: {fields: {user_id: visitor}}")
	other.stdin = all
	other.run("tracker import -", ExitDone)
	if got := other.run("tracker export", ExitDone); got != latest {
		t.Errorf("after a round trip the export is %s", got)
	}
}

func TestAnEmbeddedStoreBuildsANewIndex(t *testing.T) {
	s := newShell(t, "")
	s.stdin = clicks
	s.run("tracker import -", ExitRefused)
	s.file("crossfade.yaml", "indexes: [{name: campaign}]")
	s.run("tracker lookup campaign 18", ExitDone, "1.50")
	s.file("crossfade.yaml", "indexes: [{name: campaign, field: cost}]")
	s.run("tracker lookup campaign 18", ExitRefused, "give the changed index a new name")
}

func TestEventTextCannotSteerTheTerminal(t *testing.T) {
	s := newShell(t, "")
	s.stdin = `{"user_id":"u","id":"\u001b[2J","type":"a\nb","time":1800000000,"note":"\u009b31m"}`
	s.run("tracker import -", ExitDone)
	if got := s.run("tracker user u", ExitDone, `\x1b[2J`, `a\nb`); strings.ContainsAny(strings.TrimSpace(got), "\x1b\n\u009b") {
		t.Errorf("printed %q", got)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	s := newShell(t, "")
	s.run("migrator init", ExitDone)
	s.run("migrator init", ExitDone, "nothing has changed")
	s.run("migrator status", ExitDone, "one embedded store")
	s.run("migrator phase casandra", ExitFailed, "the phases are mysql, dual-write")
	s.run("migrator phase cassandra --override verify", ExitFailed, "needs --reason")
	s.run("migrator phase cassandra --override trackers --reason hurry", ExitFailed, "not a gate that can be overridden")
	s.run("migrator run --steps 50,10", ExitFailed, "rising percentages")
	s.run("migrator stauts", ExitFailed, "unknown command")
	s.run("verifier run --prune", ExitFailed, "needs --repair")
	s.run("tracker import absent.csv", ExitFailed, "absent.csv")
	s.run("tracker user", ExitFailed, "usage: tracker user ID")
	s.run("tracker dead-letters list", ExitFailed, "no kafka section")
	var refusal struct{ Next string }
	if err := json.Unmarshal([]byte(s.run("migrator phase dual-write --json", ExitRefused, "add a cassandra section")), &refusal); err != nil || refusal.Next != "migrator init" {
		t.Errorf("the refusal is %+v: %v", refusal, err)
	}
	s.file("crossfade.yaml", "\nretension: 4d")
	s.run("migrator status", ExitFailed, "crossfade.yaml:2", "retention")
}

func TestDemo(t *testing.T) {
	s := newShell(t, "mysql: {servers: [{name: production, dsn: 'must@tcp(127.0.0.1:1)/not_be_used'}]}")
	s.run("tracker demo", ExitDone, "Refused: Cassandra has not been backfilled", "The verdict is equal", "exactly once",
		"have no binary log", "order 1 paid 40, order 2 refunded 0.", "2 orders, 40 in all")
}

// TestCommandReference rewrites the page if CROSSFADE_UPDATE_DOCS is set.
func TestCommandReference(t *testing.T) {
	path := filepath.Join("..", "..", "..", "docs", "commands.md")
	stored, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	const marker = "<!-- The rest is generated: CROSSFADE_UPDATE_DOCS=1 go test ./internal/app/cli -->\n"
	head, _, _ := strings.Cut(string(stored), marker)
	page := head + marker
	var describe func(*cobra.Command)
	describe = func(cmd *cobra.Command) {
		for _, child := range cmd.Commands() {
			describe(child)
		}
		if cmd.HasSubCommands() {
			return
		}
		if cmd.Example == "" {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		text := cmd.Long
		if text == "" {
			text = cmd.Short + "."
		}
		page += "\n## " + strings.TrimSuffix(cmd.UseLine(), " [flags]") + "\n\n" + text + "\n\n```\n" + cmd.Example + "\n"
		if flags := cmd.Flags().FlagUsagesWrapped(120); flags != "" {
			page += "\n" + flags
		}
		page += "```\n"
	}
	for _, name := range []string{"tracker", "migrator", "verifier"} {
		describe(programs[name](&App{}))
	}
	if os.Getenv("CROSSFADE_UPDATE_DOCS") != "" {
		if err := os.WriteFile(path, []byte(page), 0o600); err != nil {
			t.Fatal(err)
		}
	} else if page != string(stored) {
		t.Errorf("%s is out of date; see the comment in it", path)
	}
}
