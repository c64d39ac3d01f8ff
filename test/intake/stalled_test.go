//go:build linux

package intake

import (
	"regexp"
	"testing"

	"github.com/crossfade/crossfade/internal/testenv"
)

func TestTrackerThatStoresNothingSaysSo(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	s.consume(event("1", "before", moment, ""))
	stalled := regexp.MustCompile(`(?m)^crossfade_write_stalled_seconds [1-9]`)
	tracker := s.Trackers()[0]

	_, resume := s.stallMySQL()
	s.produce(event("1", "during", moment, ""))
	var metrics []byte
	testenv.Await(t, "the stall to show", func() bool {
		metrics = tracker.Get("/metrics").Body
		return stalled.Match(metrics)
	})
	if !regexp.MustCompile(`(?m)^crossfade_problems [1-9]`).Match(metrics) {
		t.Error("the tracker's lease reports no problem")
	}
	resume()
	s.awaitCommit()
	testenv.Await(t, "the stall to end", func() bool { return !stalled.Match(tracker.Get("/metrics").Body) })
}
