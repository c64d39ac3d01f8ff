package alert

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/serving/httpapi"
	"github.com/crossfade/crossfade/repository/driver"
)

// Service answers questions on alerts and baselines. Its methods are safe for concurrent use.
type Service struct {
	config  *config.Config
	rules   []*rule
	table   driver.Table
	rollups Rollups
	now     func() time.Time
	// why explains a rule that is overdue.
	why func(*rule) string
}

// NewService returns the service of a config, whose state lies in the control table.
func NewService(c *config.Config, ctl *control.Control, rollups Rollups) *Service {
	s := &Service{
		config: c, table: guardedTable{ctl.Table(), ctl}, rollups: rollups,
		now: func() time.Time { return time.Now().UTC() },
		why: func(*rule) string { return "no tracker has judged it: GET /v1/alerts on one that runs says why" },
	}
	for _, r := range c.Alerts.Rules {
		s.rules = append(s.rules, newRule(r))
	}
	return s
}

func (s *Service) delay() time.Duration { return time.Duration(s.config.Alerts.Delay) }

// closedBy limits t to the latest end of a bucket that gets no more events. A zero t stands for that limit.
func (s *Service) closedBy(t time.Time) time.Time {
	if closed := s.now().Add(-s.delay()); t.IsZero() || t.After(closed) {
		return closed
	}
	return t
}

func (s *Service) rule(name string) (*rule, error) {
	return find("alert rule", name, s.rules, func(r *rule) string { return r.name })
}

func (s *Service) rollup(name string) (config.Rollup, error) {
	return find("rollup", name, s.config.Rollups, func(r config.Rollup) string { return r.Name })
}

func find[T any](kind, name string, list []T, nameOf func(T) string) (found T, err error) {
	names := make([]string, len(list))
	for i, item := range list {
		names[i] = nameOf(item)
	}
	if i := slices.Index(names, name); i >= 0 {
		return list[i], nil
	}
	known := "none"
	if len(names) > 0 {
		known = strings.Join(names, ", ")
	}
	return found, httpapi.Problemf(http.StatusNotFound, "there is no %s %.64q: the config has %s", kind, name, known)
}

func invalid(format string, args ...any) error {
	return httpapi.Problemf(http.StatusBadRequest, format, args...)
}

const (
	maxListed = 10_000
	// overdueAfter is how late a rule's next bucket may be before the rule counts as held.
	overdueAfter = 30 * time.Second
)

// Filter narrows a list of alerts. What is empty matches all.
type Filter struct {
	Rollup, Rule, Key, State string
	Limit                    int
}

// List has the firing alerts and then the ended ones, each newest first.
type List struct {
	Alerts []Alert `json:"alerts"`
	// Total is how many match, whatever the limit.
	Total int          `json:"total"`
	Rules []RuleStatus `json:"rules"`
}

// RuleStatus is how a rule is doing.
type RuleStatus struct {
	Name string `json:"name"`
	Kind string `json:"kind"`
	Measure
	Condition   string `json:"condition"`
	Firing      int    `json:"firing"`
	Undelivered int    `json:"undelivered"`
	// Ignored is how many series breach the rule and raise no alert, because it is full.
	Ignored int `json:"ignored,omitzero"`
	// Through is the time up to which every series has been judged.
	Through time.Time `json:"through,omitzero"`
	// Held says why the next bucket is overdue, if it is.
	Held string `json:"held,omitzero"`
	// Waiting names the series that are behind Through because their buckets are faulty. They are judged once those are right.
	Waiting []string `json:"waiting,omitempty"`
}

func (s *Service) status(r *rule, shards *[shardCount]shard) RuleStatus {
	status := RuleStatus{Name: r.name, Kind: r.kind, Measure: r.Measure, Condition: r.condition(), Through: shards[0].Through}
	for _, sh := range shards {
		status.Undelivered += len(sh.Outbox)
		status.Ignored += sh.Ignored
		if sh.Through.Before(status.Through) {
			status.Through = sh.Through
		}
		status.Waiting = slices.AppendSeq(status.Waiting, maps.Keys(sh.Waiting))
		for _, w := range sh.Watches {
			if w.Alert != nil {
				status.Firing++
			}
		}
	}
	slices.Sort(status.Waiting)
	if s.overdue(r, status.Through) > overdueAfter {
		status.Held = s.why(r)
	}
	return status
}

// overdue returns how long ago the bucket after through could first have been judged.
func (s *Service) overdue(r *rule, through time.Time) time.Duration {
	return s.now().Sub(rollup.Floor(through, r.step()).Add(r.step() + s.delay()))
}

func (s *Service) checkFilter(f Filter) (err error) {
	if f.Limit < 1 || f.Limit > maxListed {
		return invalid("limit must be from 1 to %d", maxListed)
	}
	if !slices.Contains([]string{"", Firing, Resolved, Expired}, f.State) {
		return invalid("state must be %s, %s or %s", Firing, Resolved, Expired)
	}
	if f.Rollup != "" {
		_, err = s.rollup(f.Rollup)
	}
	if f.Rule != "" && err == nil {
		_, err = s.rule(f.Rule)
	}
	return err
}

// List returns the alerts that match.
func (s *Service) List(ctx context.Context, f Filter) (List, error) {
	list := List{Alerts: []Alert{}, Rules: []RuleStatus{}}
	if err := s.checkFilter(f); err != nil {
		return list, err
	}
	matches := func(want, got string) bool { return want == "" || want == got }
	add := func(a Alert) {
		if matches(f.Key, a.Key) && matches(f.State, a.State) {
			list.Alerts = append(list.Alerts, a)
			list.Total++
		}
	}
	for _, r := range s.rules {
		if !matches(f.Rollup, r.Rollup) || !matches(f.Rule, r.name) {
			continue
		}
		shards, err := loadShards(ctx, s.table, r.name)
		if err != nil {
			return list, err
		}
		list.Rules = append(list.Rules, s.status(r, &shards))
		for _, sh := range shards {
			for _, w := range sh.Watches {
				if w.Alert != nil {
					add(*w.Alert)
				}
			}
			for _, a := range sh.Ended {
				add(a)
			}
		}
		slices.SortFunc(list.Alerts, byUrgency)
		list.Alerts = list.Alerts[:min(f.Limit, len(list.Alerts))]
	}
	return list, nil
}

func byUrgency(a, b Alert) int {
	ended := func(a Alert) int {
		if a.State == Firing {
			return 0
		}
		return 1
	}
	return cmp.Or(ended(a)-ended(b), b.Time.Compare(a.Time), cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Key, b.Key))
}
