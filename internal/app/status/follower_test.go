package status

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/driver"
)

func TestWhichFollowersAreAProblem(t *testing.T) {
	now := time.Now()
	hourAgo := now.Add(-time.Hour)
	verified := phase.State{Cassandra: phase.Evidence{Backfilled: hourAgo, Verified: hourAgo}}
	denied := &driver.LogUnavailable{Reason: "no right", Fix: "GRANT it"}
	withGap := func(gap feed.Gap) feed.Progress {
		return feed.Progress{Offset: "x", CaughtUp: now, Gaps: []feed.Gap{gap}}
	}
	for name, c := range map[string]struct {
		progress feed.Progress
		site     phase.State
		state    FollowerState
		problem  string
	}{
		"has not run":            {feed.Progress{}, verified, Starting, ""},
		"just begun":             {feed.Progress{Offset: "x", Gaps: []feed.Gap{{First: true, Found: now}}}, verified, Starting, ""},
		"begun and never run":    {feed.Progress{Offset: "x", Gaps: []feed.Gap{{First: true, Found: hourAgo}}}, verified, Behind, "a tracker"},
		"stopped":                {feed.Progress{Offset: "x", CaughtUp: hourAgo}, verified, Behind, "a tracker"},
		"slow":                   {feed.Progress{Offset: "x", CaughtUp: hourAgo, LastChange: now}, verified, Behind, "backlog"},
		"failing":                {feed.Progress{Offset: "x", CaughtUp: hourAgo, Failure: "refused"}, verified, Failing, "refused"},
		"only SELECT":            {feed.Progress{Unavailable: denied, Failure: "no right"}, verified, Unavailable, ""},
		"right revoked":          {feed.Progress{Offset: "x", CaughtUp: now, Unavailable: denied}, verified, Unavailable, "GRANT it"},
		"first gap":              {withGap(feed.Gap{First: true}), phase.State{}, Current, ""},
		"gap before a verdict":   {withGap(feed.Gap{Reason: "purged"}), phase.State{}, Current, ""},
		"gap after a verdict":    {withGap(feed.Gap{Reason: "purged"}), verified, Current, "verifier run --repair"},
		"gap that closes itself": {withGap(feed.Gap{Rewritten: true}), verified, Current, ""},
	} {
		follower := newFollower("east", forCassandra, c.progress, c.site)
		problems := strings.Join(Following{Followers: []Follower{follower}}.problems(), "\n")
		if follower.State != c.state || (problems == "") != (c.problem == "") || !strings.Contains(problems, c.problem) {
			t.Errorf("%s: it is %s, with the problems %q", name, follower.State, problems)
		}
	}
}

func TestAStalledFollowerIsOneProblem(t *testing.T) {
	stalled := feed.Progress{Offset: "x", CaughtUp: time.Now().Add(-time.Hour)}
	var f Following
	for _, consumer := range []string{forCassandra, "rollups"} {
		f.Followers = append(f.Followers, newFollower("east", consumer, stalled, phase.State{}), newFollower("west", consumer, stalled, phase.State{}))
	}
	expect := func(want string) {
		t.Helper()
		if got := f.problems(); len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("the problems are %q, want one with %q", got, want)
		}
	}
	expect("east, west is behind")
	f.Followers = slices.DeleteFunc(f.Followers, func(follower Follower) bool { return follower.Server == "west" })
	f.Uncovered = []phase.Blocker{{Reason: "east/clicks changed, and no follower of east is keeping up"}}
	expect("east/clicks changed")
}

func TestTheLogLeftIsTheRetentionLessTheLag(t *testing.T) {
	hour := driver.LogExtent{Retention: time.Hour}
	if left := *newLog(hour, 600).LeftSeconds; left != 3000 {
		t.Errorf("%v seconds are left", left)
	}
	if left := *newLog(hour, 4000).LeftSeconds; left != 0 {
		t.Errorf("%v seconds are left after the retention", left)
	}
	if left := newLog(driver.LogExtent{}, 600).LeftSeconds; left != nil {
		t.Errorf("%v seconds are left without a retention", *left)
	}
}

func TestAnAlteredTableHasTheRemedyOfItsGate(t *testing.T) {
	altered := feed.Progress{Offset: "x", CaughtUp: time.Now(), Gaps: []feed.Gap{{Table: "east/clicks", Reason: "altered", Rewritten: true}}}
	s := Status{Next: "migrator backfill", Following: Following{Followers: []Follower{newFollower("east", forCassandra, altered, phase.State{})}}}
	var shown strings.Builder
	s.Print(&shown)
	if !strings.Contains(shown.String(), "altered. Next: `migrator backfill`") {
		t.Errorf("the status is:\n%s", &shown)
	}
}
