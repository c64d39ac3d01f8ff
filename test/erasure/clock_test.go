//go:build linux

package erasure

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

func TestAnErasureIsRefusedWhileTheClocksDisagree(t *testing.T) {
	config := rig.NewConfig(testenv.MySQL(t), nil)
	config.Cassandra = rig.Cassandra{}
	s := rig.NewSite(t, config)
	s.Run("migrator init")
	s.Import(s.Ledger.New("u", time.Now()))
	withServerClock := func(skew time.Duration) {
		dsn, err := mysql.ParseDSN(s.Config.MySQL.Servers[0].DSN)
		must(t, err)
		dsn.Params = map[string]string{"timestamp": fmt.Sprint(time.Now().Add(skew).Unix())}
		config.MySQL.Servers = slices.Clone(s.Config.MySQL.Servers)
		config.MySQL.Servers[0].DSN = dsn.FormatDSN()
		s.WriteConfig("skewed.yaml", config)
	}
	for _, skew := range []time.Duration{-time.Hour, time.Hour} {
		withServerClock(skew)
		s.Try("tracker erase u --config skewed.yaml").Exits(1).Says("this machine's clock says")
	}
	if receipts := s.Erasures(); len(receipts) > 0 {
		t.Fatalf("a refused erasure was stored: %+v", receipts)
	}
	withServerClock(time.Minute)
	s.Run("tracker erase u --config skewed.yaml")
}
