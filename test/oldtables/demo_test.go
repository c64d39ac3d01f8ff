//go:build linux

package oldtables

import (
	"log/slog"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/crossfade/crossfade/internal/app/demo"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/test/rig"
)

func TestTheDemoFollowsATableOfItsOwn(t *testing.T) {
	t.Parallel()
	text, err := yaml.Marshal(rig.SharedStores(t))
	must(t, err)
	cfg, err := config.Parse("demo.yaml", append(text, "http: {listen: '127.0.0.1:0'}"...))
	must(t, err)
	var out strings.Builder
	err = demo.Run(t.Context(), demo.Options{Config: cfg, Clicks: 200, Out: &out, Log: slog.New(slog.DiscardHandler)})
	t.Log(out.String())
	must(t, err)
	for _, want := range []string{
		"UPDATE demo_orders", "from Cassandra: order 1 paid 40, order 2 refunded 0, order 3 paid 35.", "3 orders, 75 in all",
		"DELETE FROM demo_orders", "from Cassandra: order 1 paid 40, order 2 refunded 0.", "2 orders, 40 in all", "exactly once",
	} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("the demo did not print %q", want)
		}
	}
}
