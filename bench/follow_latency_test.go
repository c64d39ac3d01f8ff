//go:build linux

package bench

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/test/rig"
)

var probeFor = flag.Duration("probe-for", 20*time.Second, "how long BenchmarkFollow measures each latency")

// followLatency times changes from their commit until a tracker serves them from Cassandra, under the running application.
func followLatency(b testing.TB) {
	app := newApplication(b, *followRows)
	site := followedSite(app)
	tracker := copyAndFollow(site, app)
	site.Run("migrator phase cassandra-read --percent 100")
	commitToReadable("no rollup", app, tracker)

	tracker.Stop()
	addRollup(site)
	tracker = site.StartTracker("bench")
	awaitRollups(b, tracker)
	commitToReadable("a rollup", app, tracker)
	stopped := time.Now()
	awaitRollups(b, tracker)
	fmt.Printf("the rollup was fresh %.1f s after the last change, and the tracker peaked at %d MiB\n", time.Since(stopped).Seconds(), peakMiB(tracker.Pid()))
	checkCopy(site, app)
}

func commitToReadable(name string, app *application, tracker *rig.Tracker) {
	tracker.AwaitStore(rig.History(userName(0)), "cassandra")
	stop := app.run()
	time.Sleep(*probeFor / 10) // to warm the tracker
	var mu sync.Mutex
	var delays []time.Duration
	var probes errgroup.Group
	ticker := time.NewTicker(50 * time.Millisecond)
	defer ticker.Stop()
	start, before := time.Now(), processCPU(tracker.Pid())
	for time.Since(start) < *probeFor {
		user := fmt.Sprint("probe-", (<-ticker.C).UnixNano())
		probes.Go(func() error {
			took, err := probe(app.b.Context(), app, tracker, user)
			mu.Lock()
			defer mu.Unlock()
			delays = append(delays, took...)
			return err
		})
	}
	cores := (processCPU(tracker.Pid()) - before).Seconds() / time.Since(start).Seconds()
	must(app.b, probes.Wait())
	fmt.Printf("%-10s at %.0f changes/s, commit to readable of %d: p50 %d ms, p99 %d ms; the tracker took %.2f cores and %d MiB\n",
		name, stop(), len(delays), quantile(delays, 0.5).Milliseconds(), quantile(delays, 0.99).Milliseconds(), cores, peakMiB(tracker.Pid()))
}

// probe inserts, updates and deletes a user's only row. It times each from before it is sent until the history shows just that.
func probe(ctx context.Context, app *application, tracker *rig.Tracker, user string) (delays []time.Duration, err error) {
	id, values := app.newRow(click{user: user, clickID: user, keyword: "inserted"})
	for _, step := range []struct {
		statement         string
		inserted, updated bool
	}{
		{insertClicks + values, true, false},
		{fmt.Sprint("UPDATE clicks SET keyword = 'updated' WHERE id = ", id), false, true},
		{fmt.Sprint("DELETE FROM clicks WHERE id = ", id), false, false},
	} {
		sent := time.Now()
		if _, err := app.db.ExecContext(ctx, step.statement); err != nil {
			return nil, err
		}
		for shown := false; !shown; {
			time.Sleep(max(10*time.Millisecond, time.Since(sent)/10))
			answer := get(tracker, rig.History(user).Path())
			body := string(answer.Body)
			// An answer from MySQL is always current, and says nothing of the follower.
			shown = answer.Code == http.StatusOK && answer.Store == "cassandra" &&
				strings.Contains(body, `"inserted"`) == step.inserted && strings.Contains(body, `"updated"`) == step.updated
			if !shown && time.Since(sent) > time.Minute {
				return nil, fmt.Errorf("a minute after %q, the store %q answers with %s", step.statement, answer.Store, answer)
			}
		}
		delays = append(delays, time.Since(sent))
	}
	return delays, nil
}
