package cli

import (
	"bytes"
	"strings"
	"testing"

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
