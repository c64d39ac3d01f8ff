//go:build linux

package overload

import (
	"database/sql"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"sync"
	"testing"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

// BenchmarkLargeReads reports a tracker's peak memory while 100 clients at once read one user's large events.
func BenchmarkLargeReads(b *testing.B) {
	for _, store := range []string{"mysql", "old-tables", "cassandra", "embedded"} {
		for _, c := range []struct{ count, size, limit int }{{100, 100_000, 100}, {100, 900_000, 10_000}, {2000, 15_000, 2000}, {200, 15_000, 100}} {
			b.Run(fmt.Sprintf("%s,size=%d,limit=%d", store, c.size, c.limit), func(b *testing.B) {
				tracker := siteHolding(b, store, c.count, c.size).StartTracker("a")
				paths := []string{rig.History("u").Path(), rig.List{Index: "campaign_id", Value: "1"}.Path()}
				for b.Loop() {
					var clients sync.WaitGroup
					for i := range 100 {
						clients.Go(func() { discard(b, fmt.Sprint(tracker.URL(), paths[i%2], "?limit=", c.limit)) })
					}
					clients.Wait()
				}
				b.ReportMetric(mebibytes(b, tracker.Pid(), "VmHWM"), "peak-MiB")
				b.ReportMetric(mebibytes(b, tracker.Pid(), "RssFile"), "of-files-MiB")
			})
		}
	}
}

func siteHolding(b *testing.B, store string, count, size int) *rig.Site {
	config := rig.Config{Indexes: []rig.Index{{Name: "campaign_id"}}}
	switch store {
	case "cassandra":
		config.Cassandra = rig.SharedStores(b).Cassandra
	case "mysql", "old-tables":
		config.MySQL = rig.NewConfig(testenv.MySQL(b), nil).MySQL
	}
	if store == "old-tables" {
		config.MySQL.Tables = []rig.Table{{Name: "clicks", UserID: "user_id", Time: "created_at"}}
		for _, server := range config.MySQL.Servers {
			fillOldTable(b, server.DSN, count, size)
		}
	}
	s := rig.NewSite(b, config)
	s.Run("migrator init")
	importAll(s, records("u", count, size))
	return s
}

func fillOldTable(b *testing.B, dsn string, count, size int) {
	db, err := sql.Open("mysql", dsn)
	must(b, err)
	defer db.Close()
	for _, statement := range []string{
		"CREATE TABLE clicks (id INT PRIMARY KEY, user_id VARCHAR(20), campaign_id INT, created_at DATETIME, note MEDIUMTEXT," +
			" KEY (user_id, created_at), KEY (campaign_id, created_at))",
		fmt.Sprintf("INSERT INTO clicks SELECT n, 'u', 1, FROM_UNIXTIME(1790000000 + n), REPEAT('x', %d) FROM %s", size, testenv.Numbers(count)),
	} {
		_, err := db.ExecContext(b.Context(), statement)
		must(b, err)
	}
}

func discard(b *testing.B, url string) {
	request, _ := http.NewRequestWithContext(b.Context(), http.MethodGet, url, nil)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		b.Error(err)
		return
	}
	defer response.Body.Close()
	if size, err := io.Copy(io.Discard, response.Body); err != nil || response.StatusCode != http.StatusOK {
		b.Errorf("status %d after %d bytes: %v", response.StatusCode, size, err)
	}
}

func mebibytes(b *testing.B, pid int, field string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	must(b, err)
	kiB, err := strconv.ParseFloat(string(regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	must(b, err)
	return kiB / 1024
}
