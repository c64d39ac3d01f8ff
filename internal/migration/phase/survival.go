package phase

import (
	"cmp"
	"fmt"
	"slices"
)

// Strength is what one pod adds to a site now.
type Strength struct {
	Name     string
	Replicas int
	// Up is set if it answers.
	Up bool
	// Trackers counts those that use it.
	Trackers int
}

// CanLoseTwo says whether any two more pods may be lost, and why. Load and a tracker's capacity are in events a second.
func (s State) CanLoseTwo(pods []Strength, load, capacity float64) (ok bool, reason string) {
	replicas := 0
	var serving, voting, trackers []int
	for _, pod := range pods {
		if replicas += pod.Replicas; pod.Up {
			voting = append(voting, pod.Replicas)
		}
		if pod.Up && s.Pod(pod.Name).Stage == Serving {
			serving, trackers = append(serving, 1), append(trackers, pod.Trackers)
		}
	}
	quorum, left := replicas/2+1, withoutTwo(trackers)
	switch {
	case withoutTwo(serving) == 0:
		return false, fmt.Sprintf("%d of %d pods serve, so none might be left with the events", len(serving), len(pods))
	case s.Retired && withoutTwo(voting) < quorum:
		return false, fmt.Sprintf("the control state needs %d of its %d replicas, and %d might be left", quorum, replicas, withoutTwo(voting))
	case left == 0:
		return false, "no tracker might be left"
	case float64(left)*capacity < load:
		return false, fmt.Sprintf("the trackers that might be left carry %.0f events a second, and the load is %.0f", float64(left)*capacity, load)
	case !s.Retired:
		return false, "events and capacity would last, but the control state lies on one MySQL server, which does not fail over by itself"
	}
	return true, fmt.Sprintf("the rest keep every event, %d of the %d control replicas, and trackers for %.0f events a second under a load of %.0f",
		withoutTwo(voting), replicas, float64(left)*capacity, load)
}

// withoutTwo adds up all but the two greatest.
func withoutTwo(counts []int) (sum int) {
	slices.SortFunc(counts, func(a, b int) int { return cmp.Compare(b, a) })
	for _, count := range counts[min(2, len(counts)):] {
		sum += count
	}
	return sum
}
