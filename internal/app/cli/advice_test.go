package cli

import (
	"bytes"
	"strings"
	"testing"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
)

func TestTheLogNamesTheNextCommand(t *testing.T) {
	for _, format := range []string{textLog, jsonLog} {
		var log bytes.Buffer
		a := &App{Err: &log, logFormat: format}
		testenv.Must(t, a.openLog())
		a.log.Warn("requests are failing", "error", driver.ErrDamaged, "problem", driver.ErrNoTables.Error())
		if got := log.String(); !strings.Contains(got, "`verifier run --repair`") || !strings.Contains(got, "`migrator init`") {
			t.Errorf("the %s log is %s", format, got)
		}
	}
}

func TestACommandOnAStoreWithoutTablesSaysToRunInit(t *testing.T) {
	s := newShell(t, "cassandra: {hosts: ["+testenv.Cassandra(t)[0]+"], keyspace: "+testenv.Name()+"}")
	s.run("migrator status", ExitFailed, "its tables do not exist: run `migrator init`")
}

func TestABlockerInJSONNamesTheNextCommand(t *testing.T) {
	var out bytes.Buffer
	a := &App{Out: &out, json: true}
	a.fail(phase.Refuse(phase.GateCassandra, "bring Cassandra back", "%v", driver.ErrNoTables))
	if want := `"reason":"` + driver.ErrNoTables.Error() + ": run `migrator init`"; !strings.Contains(out.String(), want) {
		t.Errorf("got %s, want %s in it", &out, want)
	}
}
