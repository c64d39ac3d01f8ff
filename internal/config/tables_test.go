package config

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/crossfade/crossfade/repository/mysql/oldtable"
)

func TestOldTables(t *testing.T) {
	got := mustParse(t, `
mysql:
  servers: [{name: east, dsn: /a, replica: /b}, {name: west, dsn: /c}]
  tables:
    - {name: clicks, user_id: visitor, time: at, type_value: click, exclude: ip}
    - {name: orders, user_id: buyer, time: at, servers: west}
    - {name: orders, user_id: visitor, time: at, type: kind, id: no, timezone: Europe/Paris, servers: [east],
       columns: [a, b], rename: {a: c}, where: "a > 0", follow: changed}
`).MySQL
	want := []oldtable.Mapping{
		{Name: "clicks", UserID: "visitor", Time: "at", TypeValue: "click", Exclude: []string{"ip"}},
		{Name: "orders", UserID: "buyer", Time: "at"},
		{
			Name: "orders", UserID: "visitor", Time: "at", Type: "kind", ID: "no", Timezone: "Europe/Paris",
			Columns: []string{"a", "b"}, Rename: map[string]string{"a": "c"}, Where: "a > 0", Follow: "changed",
		},
	}
	for i, servers := range [][]string{{"east", "west"}, {"west"}, {"east"}} {
		if diff := cmp.Diff(want[i], got.Tables[i].Mapping) + cmp.Diff(servers, got.Tables[i].Servers); diff != "" {
			t.Errorf("table %d: %s", i, diff)
		}
	}
	if replica := got.Servers[0].Replica; replica != "/b" {
		t.Errorf("the replica is %q", replica)
	}
}
