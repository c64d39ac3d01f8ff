//go:build linux

package pods

import (
	"fmt"
	"strings"

	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/test/rig"
)

type status struct {
	Pods    []pod `json:"pods"`
	LoseTwo struct {
		OK     bool
		Reason string
	} `json:"lose_two"`
}

type pod struct {
	Name, State string
	NodesUp     int `json:"nodes_up"`
	Replicas    int
	Trackers    []string
	Delay       *float64 `json:"delay_seconds"`
}

func (f *fleet) awaitPods(what string, holds func([]pod) bool) (last status) {
	f.T.Helper()
	testenv.Await(f.T, what, func() bool {
		last = rig.Object[status](f.Try("migrator status --json"))
		return holds(last.Pods)
	})
	return last
}

// awaitWest asks east's tracker for as long as it can, which costs less than a command.
func (f *fleet) awaitWest(state string) {
	f.T.Helper()
	if state == "serving" {
		f.awaitMetric(f.east, `crossfade_pod_serving{pod="west"} 1`)
	}
	f.awaitPods("west to be "+state, func(pods []pod) bool { return pods[1].Name == "west" && pods[1].State == state })
}

func (f *fleet) awaitMetric(tracker *rig.Tracker, text string) {
	f.T.Helper()
	testenv.Await(f.T, text, func() bool { return strings.Contains(string(tracker.Get("/metrics").Body), text) })
}

func (f *fleet) awaitReadiness(tracker *rig.Tracker, code int) {
	f.T.Helper()
	testenv.Await(f.T, fmt.Sprint("/readyz of ", tracker.Name, " to give ", code), func() bool { return tracker.Get("/readyz").Code == code })
}
