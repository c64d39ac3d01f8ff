package pods

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/crossfade/crossfade/internal/base/scrape"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
)

// Status describes one pod and the trackers that use it.
type Status struct {
	Name     string `json:"name"`
	Nodes    int    `json:"nodes"`
	NodesUp  int    `json:"nodes_up"`
	Replicas int    `json:"replicas"`
	// Trackers names those that use the pod now.
	Trackers []string `json:"trackers"`
	// State is "serving", "away", "new" or "catching up".
	State string    `json:"state"`
	Since time.Time `json:"since"`
	// Problem is why the pod does not answer, if it does not.
	Problem string `json:"problem,omitempty"`
	// Verdict is "equal", "differs", or "incomplete" if no verification counts.
	Verdict  string    `json:"verdict"`
	Verified time.Time `json:"verified,omitzero"`
	// Delay is the longest of Delays. It is left out if no write arrived.
	Delay *float64 `json:"delay_seconds,omitempty"`
	// Delays says, for each other pod, how many seconds a write made there took to show here.
	Delays map[string]float64 `json:"delays"`
}

// LoseTwo says whether the site can lose any two of its pods and still carry its load.
type LoseTwo struct {
	OK     bool   `json:"ok"`
	Reason string `json:"reason"`
}

// Status measures the pods, and counts the trackers of the given leases. It returns nothing for a site in one pod.
func (s Set) Status(ctx context.Context, state phase.State, leases []control.Lease) ([]Status, *LoseTwo) {
	if len(state.Pods) < 2 || s.Cluster == nil {
		return nil, nil
	}
	var all []Status
	load := 0.0
	for _, pod := range state.Pods {
		status := Status{
			Name: pod.Name, Replicas: s.config.Replication[pod.Name], State: string(pod.Stage), Since: pod.Since,
			Verdict: verdict(pod), Verified: pod.Verified, Trackers: []string{}, Delays: map[string]float64{},
		}
		for _, lease := range leases {
			if lease.Role == control.RoleServe && lease.Pod == pod.Name {
				status.Trackers = append(status.Trackers, lease.Instance)
				load += lease.Load
			}
		}
		slices.Sort(status.Trackers)
		all = append(all, status)
	}
	s.measure(ctx, all, state)

	var strengths []phase.Strength
	for _, pod := range all {
		strengths = append(strengths, phase.Strength{Name: pod.Name, Replicas: pod.Replicas, Up: pod.Problem == "", Trackers: len(pod.Trackers)})
	}
	ok, reason := state.CanLoseTwo(strengths, load, float64(s.config.Capacity()))
	return all, &LoseTwo{ok, reason}
}

func verdict(pod phase.Pod) string {
	switch {
	case pod.Differs:
		return reconcile.Differs
	case pod.Verified.IsZero():
		return reconcile.Unverified
	default:
		return reconcile.Equal
	}
}

// measure counts each pod's nodes, makes a write there, and times its way to the others.
func (s Set) measure(ctx context.Context, all []Status, state phase.State) {
	var work sync.WaitGroup
	for i := range all { // this connects, so that connecting is not timed
		work.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, probeTimeout)
			defer cancel()
			all[i].Nodes, all[i].NodesUp = s.Cluster.Nodes(ctx, all[i].Name)
		})
	}
	work.Wait()
	readings := make([]map[string]Reading, len(all)) // by the pod that took the write
	for i, origin := range all {
		work.Go(func() { readings[i] = s.probe.Measure(ctx, origin.Name, namesOf(state)) })
	}
	work.Wait()
	for i := range all {
		pod := &all[i]
		if err := readings[i][pod.Name].Err; err != nil {
			pod.Problem = err.Error()
		}
		for j, origin := range all {
			if reading := readings[j][pod.Name]; i != j && reading.Arrived {
				pod.Delays[origin.Name] = reading.Delay.Round(time.Microsecond).Seconds()
			}
		}
		if len(pod.Delays) > 0 {
			pod.Delay = new(slices.Max(slices.Collect(maps.Values(pod.Delays))))
		}
	}
}

// Describe returns two lines of text for each pod. The function age says how long ago a time was.
func Describe(all []Status, age func(time.Time) string) (lines []string) {
	for _, pod := range all {
		verdict := "not verified"
		switch pod.Verdict {
		case reconcile.Equal:
			verdict = "verified " + age(pod.Verified) + " ago"
		case reconcile.Differs:
			verdict = "differs"
		}
		lines = append(lines, fmt.Sprintf("%s: %s for %s, %s; nodes up %d/%d, replicas %d, trackers %d",
			pod.Name, pod.State, age(pod.Since), verdict, pod.NodesUp, pod.Nodes, pod.Replicas, len(pod.Trackers)))
		if pod.Problem != "" {
			lines = append(lines, "  does not answer: "+strings.ReplaceAll(pod.Problem, "\n", "; "))
			continue
		}
		var delays []string
		for _, origin := range all {
			if delay, arrived := pod.Delays[origin.Name]; arrived {
				delays = append(delays, fmt.Sprintf("%.0f ms from %s", 1000*delay, origin.Name))
			} else if origin.Name != pod.Name && origin.Problem == "" {
				delays = append(delays, "nothing arrives from "+origin.Name)
			}
		}
		lines = append(lines, "  delay: "+cmp.Or(strings.Join(delays, ", "), "no other pod answers"))
	}
	return lines
}

var (
	servingGauge = scrape.NewGauge("crossfade_pod_serving", "1 unless the pod is away, new or catching up.", "pod")
	upGauge      = scrape.NewGauge("crossfade_pod_up", "1 if the pod answered this tracker's last probe.", "pod")
	inUseGauge   = scrape.NewGauge("crossfade_pod_in_use", "1 for the pod that this tracker reads and writes.", "pod")
	delayGauge   = scrape.NewGauge("crossfade_replication_delay_seconds",
		"How long a write in one pod took to show in another, or for how long none has.", "from", "to")
)

// Metrics reports what a tracker's last probe found. The config must have several pods.
func (s Set) Metrics(state func() phase.State) prometheus.Collector {
	return scrape.Collector(func(metrics chan<- prometheus.Metric) {
		last, inUse := s.watcher.last.Load(), s.Router.Reach().Pod
		for _, pod := range state().Pods {
			metrics <- servingGauge.If(pod.Stage == phase.Serving, pod.Name)
			metrics <- inUseGauge.If(pod.Name == inUse, pod.Name)
			if up, probed := last.up[pod.Name]; probed {
				metrics <- upGauge.If(up, pod.Name)
			}
			if delay, measured := last.delays[pod.Name]; measured {
				metrics <- delayGauge.At(delay.Seconds(), last.from, pod.Name)
			}
		}
	}, servingGauge, upGauge, inUseGauge, delayGauge)
}
