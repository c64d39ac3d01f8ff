package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/pods"
)

// Pod is one Cassandra data centre and the trackers that use it.
type Pod struct {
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
	// Delays is, by the pod that took a write, how many seconds later this pod showed it.
	Delays map[string]float64 `json:"delays"`
}

// LoseTwo says whether the site can lose any two of its pods and still carry its load.
type LoseTwo struct {
	OK     bool   `json:"ok"`
	Reason string `json:"reason"`
}

func (s *Status) addPods(ctx context.Context, from *site.Site, state phase.State, leases []control.Lease) {
	if len(state.Pods) < 2 || from.Pods.Cluster == nil {
		return
	}
	cfg := from.Config.Cassandra
	for _, pod := range state.Pods {
		s.Pods = append(s.Pods, Pod{
			Name: pod.Name, Replicas: cfg.Replication[pod.Name], State: string(pod.Stage), Since: pod.Since,
			Verdict: verdict(pod), Verified: pod.Verified, Trackers: []string{}, Delays: map[string]float64{},
		})
	}
	leases = slices.DeleteFunc(slices.Clone(leases), isSilent) // before measuring, which may take seconds
	s.measurePods(ctx, from.Pods)

	load := 0.0
	strengths := make([]phase.Strength, len(s.Pods))
	for i := range s.Pods {
		pod := &s.Pods[i]
		for _, lease := range leases {
			if lease.Role == site.RoleServe && lease.Pod == pod.Name {
				pod.Trackers, load = append(pod.Trackers, lease.Instance), load+lease.Load
			}
		}
		slices.Sort(pod.Trackers)
		strengths[i] = phase.Strength{Name: pod.Name, Replicas: pod.Replicas, Up: pod.Problem == "", Trackers: len(pod.Trackers)}
	}
	s.LoseTwo = &LoseTwo{}
	s.LoseTwo.OK, s.LoseTwo.Reason = state.CanLoseTwo(strengths, load, float64(cfg.Capacity()))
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

// measurePods makes a write in each pod, and times its way to the others.
func (s *Status) measurePods(ctx context.Context, from site.Pods) {
	const connectTimeout = 3 * time.Second
	names, readings := make([]string, len(s.Pods)), make([]map[string]pods.Reading, len(s.Pods))
	var work sync.WaitGroup
	for i := range s.Pods { // first, so that connecting is not timed
		pod := &s.Pods[i]
		names[i] = pod.Name
		work.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, connectTimeout)
			defer cancel()
			pod.Nodes, pod.NodesUp = from.Cluster.Nodes(ctx, pod.Name)
		})
	}
	work.Wait()
	for i, name := range names {
		work.Go(func() { readings[i] = from.Probe.Measure(ctx, name, names) })
	}
	work.Wait()
	for i := range s.Pods {
		pod := &s.Pods[i]
		if err := readings[i][pod.Name].Err; err != nil {
			pod.Problem = err.Error()
		}
		for j, origin := range names {
			reading := readings[j][pod.Name]
			if i != j && reading.Arrived {
				pod.Delays[origin] = reading.Delay.Round(time.Microsecond).Seconds()
				pod.Delay = new(max(*cmp.Or(pod.Delay, new(0.0)), pod.Delays[origin]))
			}
		}
	}
}

func (s Status) printPods(line func(label, text string, args ...any)) {
	for _, pod := range s.Pods {
		verdict := map[string]string{reconcile.Equal: "verified " + age(pod.Verified) + " ago", reconcile.Differs: "differs"}[pod.Verdict]
		line("Pods", "%s: %s for %s, %s; nodes up %d/%d, replicas %d, trackers %d",
			pod.Name, pod.State, age(pod.Since), cmp.Or(verdict, "not verified"), pod.NodesUp, pod.Nodes, pod.Replicas, len(pod.Trackers))
		if pod.Problem != "" {
			line("Pods", "  does not answer: %s", strings.ReplaceAll(pod.Problem, "\n", "; "))
			continue
		}
		var delays []string
		for _, origin := range s.Pods {
			if delay, arrived := pod.Delays[origin.Name]; arrived {
				delays = append(delays, fmt.Sprintf("%.0f ms from %s", 1000*delay, origin.Name))
			} else if origin.Name != pod.Name && origin.Problem == "" {
				delays = append(delays, "nothing arrives from "+origin.Name)
			}
		}
		line("Pods", "  delay: %s", cmp.Or(strings.Join(delays, ", "), "no other pod answers"))
	}
	if s.LoseTwo != nil {
		line("Lose two", "%s: %s", map[bool]string{true: "yes", false: "no"}[s.LoseTwo.OK], s.LoseTwo.Reason)
	}
}
