package rollup

import (
	"context"
	"fmt"
	"time"
)

const (
	// maxNamed is how many faults are named in a list of problems, and in the metrics.
	maxNamed = 10
	// behindAfter is a lag of new events that neither a backlog nor a killed writer explains.
	behindAfter = 2 * yieldFor
)

// Problems returns what is wrong with the rollups, in sentences. It is empty when all is well.
func (r *Reader) Problems(ctx context.Context) []string {
	v, err := r.view(ctx)
	if err != nil {
		return []string{fmt.Sprintf("the state of the rollups cannot be read: %v", err)}
	}
	var problems []string
	for _, found := range v.active() {
		problems = append(problems, v.problems(found)...)
	}
	if since := v.Refresh.since(); !since.IsZero() && len(v.active()) > 0 {
		problems = append(problems, fmt.Sprintf("the rollups may miscount events since %s, because %s: the trackers build them again", since.Format(time.RFC3339), v.Refresh.Why))
	}
	if lag := v.at.Sub(v.fresh.RecentUntil); lag > behindAfter {
		problems = append(problems, fmt.Sprintf("the rollups are %s behind, and alerts wait for them: see that a tracker runs, and its log", lag.Round(time.Second)))
	}
	return problems
}

// faultsOf returns the faults of one rollup.
func (v *view) faultsOf(r rollup) (list faults) {
	for _, f := range v.faults {
		if f.Rollup == r.ID {
			list = append(list, f)
		}
	}
	return list
}

func (v *view) problems(r rollup) (problems []string) {
	if r.Invalid != "" && !v.built(r) {
		problems = append(problems, fmt.Sprintf("rollup %s does not answer until the trackers have built it again, because %s", r.Name, r.Invalid))
	}
	list := v.faultsOf(r)
	for _, f := range list[:min(len(list), maxNamed)] {
		problems = append(problems, f.describe(r))
	}
	if len(list) > maxNamed {
		problems = append(problems, fmt.Sprintf("rollup %s has %d more keys that are not right", r.Name, len(list)-maxNamed))
	}
	return problems
}

func (f *fault) describe(r rollup) string {
	what := "lacks the events since " + f.Since.Format(time.RFC3339)
	if f.Wrong {
		what = "does not answer"
	}
	return fmt.Sprintf("key %.64q of rollup %s %s, and raises no alerts, until the trackers have mended it: %s", asText(string(f.Key)), r.Name, what, f.Cause)
}
