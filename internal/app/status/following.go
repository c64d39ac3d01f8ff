package status

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/serving/advice"
)

// followingTimeout bounds ReadFollowing, so that a server that hangs holds up nobody who looks.
// It is about as long as the gate tables waits, since many tables take a while.
const followingTimeout = 8 * time.Second

// Following says how the changes to the old tables are followed. The status, the console and the metrics all show it.
type Following struct {
	Followers []Follower `json:"followers"`
	// Uncovered names the tables whose changes Cassandra may lack, by cause. While there are any, it is not complete.
	Uncovered []phase.Blocker `json:"uncovered"`

	timedOut bool
}

// ReadFollowing asks all servers at once. What it cannot learn in time is part of its answer.
func ReadFollowing(ctx context.Context, s *site.Site, state phase.State) Following {
	ctx, cancel := context.WithTimeout(ctx, followingTimeout)
	defer cancel()
	following := Following{Followers: []Follower{}, Uncovered: []phase.Blocker{}}
	if state.Retired {
		return following
	}
	var followers []feed.Follower
	if state.Rung != phase.MySQL {
		followers = s.Worker().Followers()
	}
	if watcher := s.RollupWatcher(); watcher != nil && len(s.Config.Rollups) > 0 {
		followers = append(followers, watcher.Followers()...)
	}
	following.Followers = make([]Follower, len(followers))
	var reads sync.WaitGroup
	for i, follower := range followers {
		reads.Go(func() { following.Followers[i] = readFollower(ctx, follower, state) })
	}
	following.addUncovered(ctx, s, state)
	reads.Wait()
	return following
}

func (f *Following) addUncovered(ctx context.Context, s *site.Site, state phase.State) {
	stale, err := s.Worker().StaleTables(ctx, state)
	if err == nil {
		f.Uncovered = append(f.Uncovered, stale...)
		return
	}
	cause := advice.Add(err.Error())
	if f.timedOut = ctx.Err() != nil; f.timedOut { // the error names the server that was asked last, not the one that used up the time
		cause = "a MySQL server did not answer in " + followingTimeout.String()
	}
	f.Uncovered = append(f.Uncovered, phase.Blocker{
		Gate: phase.GateTables, Reason: "cannot tell whether the old tables have changed: " + cause, Next: "make sure that every MySQL server answers",
	})
}

// Qualify returns Cassandra's evidence without a verdict that the old tables' changes have outdated.
func (f Following) Qualify(cassandra phase.Evidence) phase.Evidence {
	if len(f.Uncovered) > 0 {
		cassandra.Verified = time.Time{}
	}
	return cassandra
}

// problems returns what an operator must act on. It gives each cause once.
func (f Following) problems() (problems []string) {
	for _, uncovered := range f.Uncovered {
		problems = append(problems, "Cassandra may lack changes: "+uncovered.Reason+advise(uncovered.Next))
	}
	for _, group := range f.groups() {
		if group.Troubled && !f.explains(group) {
			problems = append(problems, fmt.Sprintf("The follower of %s is %s: %s%s", group.names(), group.State, group.Reason, advise(group.Next)))
		}
	}
	for _, follower := range f.Followers {
		for _, gap := range follower.Gaps {
			if gap.NeedsRepair && !f.mentions(gap.Reason) {
				problems = append(problems, fmt.Sprintf("The follower of %s has a gap in %s: %s%s", follower.name(), gap.tables(), gap.Reason, advise(gap.Next)))
			}
		}
	}
	return problems
}

// followerGroup is followers that are in one state for one reason. The embedded one is the first.
type followerGroup struct {
	Follower
	members []Follower
}

// groups leaves out a follower for the rollups that fares as its server's other one does.
func (f Following) groups() (groups []followerGroup) {
	for _, follower := range f.Followers {
		i := slices.IndexFunc(groups, func(g followerGroup) bool {
			return g.State == follower.State && g.Reason == follower.Reason && g.Next == follower.Next
		})
		if i < 0 {
			groups = append(groups, followerGroup{follower, []Follower{follower}})
		} else if !slices.ContainsFunc(groups[i].members, func(m Follower) bool { return m.Server == follower.Server }) {
			groups[i].members = append(groups[i].members, follower)
		}
	}
	return groups
}

func (g followerGroup) names() string {
	var names []string
	for _, member := range g.members {
		names = append(names, member.name())
	}
	return strings.Join(names, ", ")
}

// explains reports whether the uncovered tables' causes say why some followers are not current.
func (f Following) explains(g followerGroup) bool {
	isUnnamed := func(m Follower) bool {
		return m.Consumer != forCassandra || !f.mentions("follower of "+m.Server+" is ")
	}
	return f.mentions(g.Reason) || !slices.ContainsFunc(g.members, isUnnamed)
}

func (f Following) mentions(text string) bool {
	return slices.ContainsFunc(f.Uncovered, func(b phase.Blocker) bool { return strings.Contains(b.Reason, text) })
}

// advise ends a sentence with its remedy.
func advise(next string) string { return ". Next: " + quoted(next) }

// quoted puts a bare command between backticks.
func quoted(next string) string {
	if strings.HasPrefix(next, "migrator ") || strings.HasPrefix(next, "verifier ") {
		return "`" + next + "`"
	}
	return next
}
