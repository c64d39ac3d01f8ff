//go:build linux

package deploy

import (
	"bytes"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"go.yaml.in/yaml/v3"

	"github.com/crossfade/crossfade/internal/app/cli"
	"github.com/crossfade/crossfade/internal/config"
)

func TestEveryConfigLoadsWithTheVariablesThatItIsGiven(t *testing.T) {
	var configMap struct{ Data map[string]string }
	must(t, yaml.Unmarshal([]byte(read(t, "deploy/kubernetes/config.yaml")), &configMap))
	var compose struct {
		Services map[string]struct{ Environment map[string]string }
	}
	must(t, yaml.Unmarshal([]byte(read(t, "deploy/docker/compose.yaml")), &compose))
	var composed []string
	for name := range compose.Services["tracker"].Environment {
		composed = append(composed, name)
	}
	packaged, page := read(t, "deploy/debian/crossfade.yaml"), read(t, "docs/install.md")
	uncommented := strings.Join(find(t, `(?m)^#((?:\w|  ).*)`, packaged), "\n")

	for name, c := range map[string]struct {
		text      string
		variables []string
		listens   string
	}{
		"package":              {packaged, nil, "127.0.0.1:8080"},
		"package with servers": {uncommented, find(t, `(?m)^#(\w+)=`, read(t, "deploy/debian/environment")), "127.0.0.1:8080"},
		"image":                {read(t, find(t, `COPY (\S+) /etc/crossfade/`, read(t, "Dockerfile"))[0]), find(t, `--env (\w+)`, page), "0.0.0.0:8080"},
		"compose":              {read(t, "deploy/docker/crossfade.yaml"), composed, "0.0.0.0:8080"},
		"kubernetes":           {configMap.Data["crossfade.yaml"], find(t, `--from-literal (\w+)=`, page), "0.0.0.0:8080"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, variable := range c.variables {
				t.Setenv(variable, strings.Repeat("5e", 32))
			}
			cfg, err := config.Load(write(t, filepath.Join(t.TempDir(), "crossfade.yaml"), c.text))
			must(t, err)
			if cfg.HTTP.Listen != c.listens {
				t.Errorf("it listens on %s", cfg.HTTP.Listen)
			}
		})
	}
}

// accepts has the real program parse a command line and check its arguments, and stops short of the command's work.
func accepts(t *testing.T, line string) (output string, ok bool) {
	var disarm func(*cobra.Command)
	disarm = func(cmd *cobra.Command) {
		for _, child := range cmd.Commands() {
			disarm(child)
		}
		if !cmd.HasSubCommands() {
			cmd.RunE = func(*cobra.Command, []string) error { ok = true; return nil }
		}
	}
	words := strings.Fields(line)
	program := map[string]cli.Program{"tracker": cli.Tracker, "migrator": cli.Migrator, "verifier": cli.Verifier}[words[0]]
	var printed bytes.Buffer
	code := (&cli.App{Out: &printed, Err: &printed}).Run(t.Context(), func(a *cli.App) *cobra.Command {
		root := program(a)
		disarm(root)
		return root
	}, words[1:])
	return printed.String(), code == cli.ExitDone && (ok || slices.Contains(words, "--version") || slices.Contains(words, "completion"))
}

func TestEveryCommandLineIsOneThatTheProgramsTake(t *testing.T) {
	for _, wrong := range []string{"tracker sreve", "tracker serve --port 1", "migrator phase", "tracker dead-letters", "verifier run --prune", "verifier run --log-format xml"} {
		if _, ok := accepts(t, wrong); ok {
			t.Fatalf("this test would accept `%s`", wrong)
		}
	}
	const command = `((?:tracker|migrator|verifier)\b`
	_, alerts, _ := strings.Cut(read(t, "docs/runbook.md"), "\n## Alerts\n")
	pages := alerts + read(t, "docs/install.md", "docs/monitoring.md", "docs/cassandra.md", "docs/tutorial.md", "examples/README.md")
	lines := slices.Concat(
		find(t, `(?m)^ExecStart=/usr/bin/(.*)`, read(t, "deploy/systemd/*.service")),
		find(t, `(?:command:|CMD) \["?`+command+`[^\]]*)`, read(t, "Dockerfile", "deploy/docker/compose.yaml", "deploy/kubernetes/*")),
		find(t, "`"+command+" [^`]+)`", pages),
		find(t, `(?m)(?:^|exec \S+ |-- )`+command+` [^#|>'\n]+)`, pages),
	)
	t.Chdir(root) // where the examples' files are found
	for _, line := range lines {
		if output, ok := accepts(t, strings.NewReplacer(",", "", `"`, "").Replace(line)); !ok {
			t.Errorf("`%s`: %s", line, output)
		}
	}
}

func TestTheUnitsAreValidAndSandboxed(t *testing.T) {
	// The programs are not installed here, and systemd looks for them.
	dir, units := t.TempDir(), []string{"crossfade-tracker.service", "crossfade-follower.service", "crossfade-verifier.service", "crossfade-verifier.timer"}
	const common = "crossfade-.service.d/common.conf"
	write(t, filepath.Join(dir, common), read(t, "deploy/systemd/"+common))
	for i, unit := range units {
		units[i] = write(t, filepath.Join(dir, unit), strings.ReplaceAll(read(t, "deploy/systemd/"+unit), "=/usr/bin/", "=/usr/bin/env "))
	}
	if output := tool(t, "systemd-analyze", append([]string{"verify"}, units...)...); strings.Contains(output, "crossfade") {
		t.Error(output)
	}
	tool(t, "systemd-analyze", append([]string{"security", "--offline=true", "--threshold=20"}, units[:3]...)...)
}
