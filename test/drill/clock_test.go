//go:build linux

package drill

import (
	_ "embed"
	"encoding/binary"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/test/rig"
)

const clockVariable = "CROSSFADE_DRILL_CLOCK"

//go:embed testdata/clock.txt
var skewedClock string

// buildWithSkewedClock has the rig build the commands on a package time whose wall clock can be set through a file.
// The product needs no hook for that, and the machine's clock is left alone.
func buildWithSkewedClock(t testing.TB) {
	root, err := exec.CommandContext(t.Context(), "go", "env", "GOROOT").Output()
	must(t, err)
	original := filepath.Join(strings.TrimSpace(string(root)), "src", "time", "time.go")
	text, err := os.ReadFile(original)
	must(t, err)
	source := string(text)
	for _, edit := range [][2]string{{`_ "unsafe"`, `"syscall"; "unsafe"`}, {":= runtimeNow()", ":= skewedNow()"}} {
		if strings.Count(source, edit[0]) != 1 {
			t.Fatalf("%s no longer has %s just once: adapt the drill to this release of Go", original, edit[0])
		}
		source = strings.Replace(source, edit[0], edit[1], 1)
	}

	dir := t.TempDir()
	patched, overlay := filepath.Join(dir, "time.go"), filepath.Join(dir, "overlay.json")
	must(t, os.WriteFile(patched, []byte(source+skewedClock), 0o600))
	text, err = json.Marshal(map[string]map[string]string{"Replace": {original: patched}})
	must(t, err)
	must(t, os.WriteFile(overlay, text, 0o600))
	t.Setenv("GOFLAGS", os.Getenv("GOFLAGS")+" -overlay="+overlay)
}

func (d *drill) clockFile(tracker string) string { return filepath.Join(d.scratch, tracker+".clock") }

// startTracker gives the tracker a clock of its own.
func (d *drill) startTracker(name string) *rig.Tracker {
	d.setClock(name, 0)
	d.T.Setenv(clockVariable, d.clockFile(name))
	defer d.T.Setenv(clockVariable, "")
	return d.StartTracker(name)
}

// setClock writes in place, because the tracker has the file mapped.
func (d *drill) setClock(tracker string, skew time.Duration) {
	file, err := os.OpenFile(d.clockFile(tracker), os.O_WRONLY|os.O_CREATE, 0o600)
	must(d.T, err)
	defer file.Close()
	must(d.T, binary.Write(file, binary.NativeEndian, int64(skew/time.Second)))
}
