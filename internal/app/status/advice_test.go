package status

import (
	"strings"
	"testing"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/driver"
)

func TestABlockerNamesTheNextCommand(t *testing.T) {
	var s Status
	s.block(phase.Refuse(phase.GateCassandra, "bring Cassandra back", "%v", driver.ErrNoTables))
	s.addAdvice()
	if got := s.Blockers[0].Reason; !strings.HasSuffix(got, "run `migrator init`") {
		t.Errorf("the reason is %q", got)
	}
}
