package console

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/crossfade/crossfade/internal/app/demo"
	"github.com/crossfade/crossfade/internal/testenv"
)

// transcript is what the demo has printed so far.
type transcript struct {
	sync.Mutex
	text strings.Builder
}

func (o *transcript) Write(p []byte) (int, error) {
	o.Lock()
	defer o.Unlock()
	return o.text.Write(p)
}

func (o *transcript) String() string {
	o.Lock()
	defer o.Unlock()
	return o.text.String()
}

func TestDemoStaysAlive(t *testing.T) {
	browserPath(t)
	ctx, cancel := context.WithCancel(context.Background())
	var out transcript
	var running sync.WaitGroup
	running.Go(func() {
		if err := demo.Run(ctx, demo.Options{Keep: true, Clicks: 500, Out: &out, Log: slog.New(slog.DiscardHandler)}); err != nil {
			t.Errorf("the demo failed: %v", err)
		}
	})
	t.Cleanup(func() {
		cancel()
		running.Wait()
	})
	t.Parallel() // the story goes on while the test waits for its turn
	for _, line := range []string{"migrator backfill", "The console is at", "Over to you"} {
		testenv.AwaitNoError(t, func() error {
			if printed := out.String(); !strings.Contains(printed, line) {
				return fmt.Errorf("the demo has not printed %q:\n%s", line, printed)
			}
			return nil
		})
	}
	b := open(t, regexp.MustCompile(`http://\S+`).FindString(out.String()))
	b.sees(".hero", "Reading 50% from Cassandra")
	b.sees(".tiles", "Shadow matches", "100%")
	b.sees("#caches", "campaigns")
	b.click("#back")
	b.confirmMove("dual-write")
	b.visit("rollups")
	b.sees("#series", "avg", "spend by campaign_id")
	b.sees("#alerts", "costly-clicks")
}
