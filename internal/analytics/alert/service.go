package alert

import (
	"net/http"
	"slices"
	"strings"
	"time"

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
	rollups source
	now     func() time.Time
	// why explains a rule that is overdue.
	why func(*rule) string
}

// NewService returns the service of a config, whose state lies in the control table.
func NewService(c *config.Config, ctl *control.Control, rollups Rollups) *Service {
	s := &Service{
		config: c, table: guardedTable{ctl.Table(), ctl}, rollups: source{rollups},
		now: func() time.Time { return time.Now().UTC() },
		why: func(*rule) string { return "no tracker has judged it: GET /v1/alerts on one that runs says why" },
	}
	for _, r := range c.Alerts.Rules {
		s.rules = append(s.rules, newRule(r))
	}
	return s
}

func (s *Service) delay() time.Duration { return time.Duration(s.config.Alerts.Delay) }

// closedBy returns t, unless that is zero or so late that a bucket which ends then may still get events.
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
