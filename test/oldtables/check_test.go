//go:build linux

package oldtables

import (
	"fmt"
	"strings"
	"testing"

	"github.com/crossfade/crossfade/test/rig"
)

func TestAProposedMappingLoadsAndCopies(t *testing.T) {
	s := newSite(t)
	s.east.addClicks(30)
	s.west.addClicks(20)
	s.west.exec("CREATE TABLE `sign-ups: ${x} #1` (no INT PRIMARY KEY, updated_at DATETIME, `null` VARCHAR(8), kind CHAR(4), ts BIGINT, KEY (`null`));" +
		"INSERT INTO `sign-ups: ${x} #1` VALUES (1, NULL, 'v1', 'free', 1750000000); CREATE TABLE campaigns (id INT PRIMARY KEY, name TEXT)")
	s.Try("migrator check --config absent.yaml").Exits(2)
	servers := fmt.Sprintf("mysql:\n  servers:\n    - {name: east, dsn: %q}\n    - {name: west, dsn: %q}\n", s.east.reader(), s.west.reader())
	s.WriteFile("crossfade.yaml", []byte(servers))
	first := s.Run("migrator check").Says("user_id: visitor # guess", "`migrator copy` would still work")
	_, proposal, _ := strings.Cut(first.Stdout, "check again:\n")
	proposal, _, _ = strings.Cut(proposal, "\n\n")

	cassandra := fmt.Sprintf("\ncassandra: {hosts: [%q], keyspace: %s}\n", s.Config.Cassandra.Hosts[0], s.Config.Cassandra.Keyspace)
	s.WriteFile("crossfade.yaml", []byte(servers+proposal+cassandra))
	second := rig.Object[struct {
		Proposal string             `json:"proposal,omitzero"`
		Estimate struct{ Rows int } `json:"estimate"`
	}](s.Run("migrator check --json"))
	equal(t, "what is still proposed", second.Proposal, "")
	equal(t, "the expected rows", second.Estimate.Rows, 51)
	equal(t, "the totals", rig.Object[rig.Totals](s.Run("migrator copy --json")), rig.Totals{Read: 51, Written: 51})

	s.WriteFile("crossfade.yaml", []byte(servers+strings.Replace(proposal, "visitor", "guest", 1)))
	s.Try("migrator check").Exits(1).Says(`no column "guest"`)
}
