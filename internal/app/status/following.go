package status

import (
	"context"
	"fmt"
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

// problems returns what an operator must act on.
func (f Following) problems() (problems []string) {
	for _, uncovered := range f.Uncovered {
		problems = append(problems, fmt.Sprintf("Cassandra may lack changes: %s. Next: %s", uncovered.Reason, quoted(uncovered.Next)))
	}
	for _, follower := range f.Followers {
		if follower.Troubled {
			problems = append(problems, fmt.Sprintf("The follower of %s is %s: %s. Next: %s", follower.name(), follower.State, follower.Reason, follower.Next))
		}
		for _, gap := range follower.Gaps {
			if gap.NeedsRepair && len(f.Uncovered) == 0 { // otherwise that has said so
				problems = append(problems, fmt.Sprintf("The follower of %s has a gap: %s. Next: %s", follower.name(), gap.Reason, gap.Next))
			}
		}
	}
	return problems
}

// quoted puts a bare command between backticks.
func quoted(next string) string {
	if strings.HasPrefix(next, "migrator ") || strings.HasPrefix(next, "verifier ") {
		return "`" + next + "`"
	}
	return next
}
