// Package status gathers where a migration stands, what blocks it, and what to do next.
package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/pods"
	"github.com/crossfade/crossfade/internal/serving/advice"
	"github.com/crossfade/crossfade/repository/composite"
)

// ReadSteps are the shares of reads that a migration goes through by default.
var ReadSteps = []int{10, 50, 100}

// Status is what `migrator status` and the console show.
type Status struct {
	Phase string `json:"phase"`
	phase.Position
	Since   time.Time `json:"since"`
	Retired bool      `json:"retired"`

	MySQL       phase.Evidence `json:"mysql"`
	Cassandra   phase.Evidence `json:"cassandra"`
	Debt        int64          `json:"debt"`
	Quarantined int64          `json:"quarantined"`
	// QuarantineHolds is set while nobody has accepted the loss of some of those rows.
	QuarantineHolds bool `json:"-"`

	Trackers []Tracker      `json:"trackers"`
	Health   control.Health `json:"health"`
	Jobs     []job.Progress `json:"jobs"`
	Following
	// Erasures is nil if they could not be read, which is among the Problems.
	Erasures *Erasures `json:"erasures"`
	// Pods is empty, and LoseTwo nil, for a site in one data centre.
	Pods    []pods.Status `json:"pods"`
	LoseTwo *pods.LoseTwo `json:"lose_two,omitempty"`
	// Problems says what is wrong with the stores, the rollups and the erasures. The site is well only if there are none.
	Problems []string `json:"problems"`
	// Notes tells what is out of the ordinary, such as a change of config that is under way.
	Notes []string `json:"notes"`

	// Goal is the next position, which Blockers stand in the way of. Next is the command to type, if there is one.
	Goal     string          `json:"goal,omitempty"`
	Blockers []phase.Blocker `json:"blockers"`
	Next     string          `json:"next"`
	Back     string          `json:"back"`

	twoStores bool
}

// Tracker is a process that holds a lease.
type Tracker struct {
	Instance string `json:"instance"`
	Role     string `json:"role"`
	// State is "current", "switching" while it finishes work of an older generation, or "silent".
	State   string    `json:"state"`
	Renewed time.Time `json:"renewed"`
	// Pod is the pod that it uses, on a site that has several.
	Pod string `json:"pod,omitempty"`
	control.Activity
}

// Gather reads the status. It needs only the control state, and asks briefly whether the stores answer.
func Gather(ctx context.Context, s *site.Site) (Status, error) {
	state, err := s.Control.State(ctx)
	if err != nil {
		return Status{}, err
	}
	status := Status{
		Phase: state.Name(), Position: state.Position, Since: state.Since, Retired: state.Retired, MySQL: state.MySQL, Cassandra: state.Cassandra,
		Trackers: []Tracker{}, Jobs: []job.Progress{}, Blockers: []phase.Blocker{}, Pods: []pods.Status{},
		Problems: []string{}, twoStores: !state.Retired && len(state.Parts(phase.Keyspace)) > 0,
	}
	probes := make(chan [2]error, 1)
	go func() { probes <- s.Probes().Failures(ctx, state) }() // in parallel with the gates' checks, which may take as long
	following := make(chan Following, 1)
	go func() { following <- ReadFollowing(ctx, s, state) }()
	leases, err := s.Control.Leases(ctx)
	if err != nil {
		return status, err
	}
	status.addTrackers(state, leases)
	status.addPods(ctx, s.Pods, state, leases)
	jobs, err := reconcile.Unfinished(ctx, s.Control, state)
	if err != nil {
		return status, err
	}
	status.Jobs = append(status.Jobs, jobs...)

	if status.Quarantined, status.QuarantineHolds, err = reconcile.CountQuarantined(ctx, s.Control, state); err != nil {
		return status, err
	}
	throttle, err := job.LoadThrottle(ctx, s.Control.Table())
	if err != nil {
		return status, err
	}

	move := phase.Move{To: goal(state)}
	facts, err := s.Control.Facts(ctx, state, s.Request(move, ""))
	if err != nil {
		return status, err
	}
	status.Debt = facts.Debt
	status.Back = back(state)
	status.Notes = notes(state, facts.Reports)
	if throttle != (job.Throttle{}) {
		status.Notes = append(status.Notes, throttle.String())
	}
	if throttle.Paused && status.Debt > 0 {
		status.Notes = append(status.Notes, "the debt is not replayed while jobs are paused, so its gate stays shut")
	}
	switch {
	case s.Embedded:
		status.Phase, status.Back = "embedded", ""
	case !status.twoStores && !state.Retired:
		status.Notes = append(status.Notes, "to migrate, add a cassandra section to the config and run `migrator init`")
	case !status.twoStores:
	case state.Rung == phase.Cassandra:
		status.Next = "migrator retire"
		status.block(s.TableGuard().RequireRetirable(ctx, state, reconcile.DefaultQuietFor))
	default:
		status.Goal, status.Next = move.To.String(), move.To.Command()
		_, err := state.Path(move, facts)
		status.block(err)
	}
	awaitsBuild := func(index phase.Part) bool {
		return index.Stage != phase.Ready && len(index.LackedBy(facts.Reports)) == 0
	}
	if slices.ContainsFunc(state.Parts(phase.Index), awaitsBuild) {
		status.Next = "migrator backfill"
	}
	awaitsReverseBackfill := state.Rung == phase.AllReads && !state.MySQL.IsBackfilled()
	if state.Evidence(state.Reference()).Differs && !awaitsReverseBackfill {
		status.Next = state.Remedy()
	}
	failures := <-probes
	status.addFollowing(<-following)
	status.addStoreProblems(state, s.Embedded, failures)
	if !state.Retired && failures[composite.Old] == nil && !status.timedOut {
		status.addTables(ctx, s)
	}
	status.addErasures(ctx, s, state)
	briefly, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	status.Problems = append(status.Problems, s.Rollups().Problems(briefly)...)
	status.addPurges(briefly, s.Worker(), state)
	status.addAdvice()
	return status, nil
}

func (s *Status) addFollowing(following Following) {
	s.Following = following
	s.Cassandra = following.Qualify(s.Cassandra)
	s.Problems = append(s.Problems, following.problems()...)
	if len(following.Uncovered) > 0 && len(s.Blockers) == 0 && !s.MySQL.Differs && !s.Cassandra.Differs {
		s.Next = following.Uncovered[0].Next
	}
}

// addTables tells of the tables that reads leave out. A server that does not answer is reported elsewhere.
func (s *Status) addTables(ctx context.Context, of *site.Site) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	survey, _ := of.Survey(ctx)
	for _, reason := range survey.Unfit {
		s.Problems = append(s.Problems, reason+"; it matches a pattern but is not read, so mend it or list it under mysql.ignore")
	}
	unmapped := phase.DescribeUnmapped(survey.Unmapped)
	if len(survey.Unmapped) > 0 && !slices.ContainsFunc(s.Blockers, func(b phase.Blocker) bool { return b.Reason == unmapped }) {
		s.Notes = append(s.Notes, unmapped)
	}
	if len(survey.Partial) > 0 && s.twoStores {
		s.Notes = append(s.Notes, "this account lacks SELECT on the whole database of "+strings.Join(survey.Partial, ", ")+", so an unmapped table with events may go unseen")
	}
	if gone, err := of.Worker().GoneTables(ctx); err == nil && len(gone) > 0 {
		s.Notes = append(s.Notes, "MySQL no longer serves "+phase.ListTables(gone)+", so only Cassandra's copies are left")
	}
}

// addPurges proposes purged_after, or the repair that a late one needs.
func (s *Status) addPurges(ctx context.Context, worker *reconcile.Worker, state phase.State) {
	if s.Health.Cassandra.Failure != "" {
		return
	}
	undeclared, repairIsDue, _ := worker.PurgeAdvice(ctx, state) // the probes report a store that fails
	for _, purge := range undeclared {
		s.Notes = append(s.Notes, purge.String())
	}
	if repairIsDue {
		s.Problems = append(s.Problems, "purged_after now covers rows that were hidden as deleted: `verifier run --repair` shows them again")
		isVerifiable := state.Rung == phase.Cassandra || (state.Cassandra.IsBackfilled() && state.MySQL.IsBackfilled())
		if isVerifiable {
			s.Next = state.Remedy()
		}
	}
}

// addAdvice names the next command in every message that may quote an error of a store.
func (s *Status) addAdvice() {
	messages := [][]string{s.Problems, s.Notes}
	for _, tracker := range s.Trackers {
		messages = append(messages, tracker.Problems)
	}
	for _, list := range messages {
		for i := range list {
			list[i] = advice.Add(list[i])
		}
	}
	for i := range s.Jobs {
		s.Jobs[i].Problem = advice.Add(s.Jobs[i].Problem)
	}
	for i := range s.Pods {
		s.Pods[i].Problem = advice.Add(s.Pods[i].Problem)
	}
	s.Health.MySQL.Failure = advice.Add(s.Health.MySQL.Failure)
	s.Health.Cassandra.Failure = advice.Add(s.Health.Cassandra.Failure)
}

// block shows a refusal as blockers, and any other error as a note.
func (s *Status) block(err error) {
	if blockers := advice.Blockers(err); blockers != nil {
		s.Blockers, s.Next = blockers, blockers[0].Next
	} else if err != nil {
		s.Notes = append(s.Notes, err.Error())
	}
}

func (s *Status) addTrackers(state phase.State, leases []control.Lease) {
	var current []control.Lease
	for _, lease := range leases {
		tracker := Tracker{Instance: lease.Instance, Role: lease.Role, State: "current", Renewed: lease.Renewed, Pod: lease.Pod, Activity: lease.Activity}
		switch {
		case isSilent(lease):
			tracker.State = "silent"
		case lease.Generation != state.Generation:
			tracker.State = "switching"
		default:
			current = append(current, lease)
		}
		s.Trackers = append(s.Trackers, tracker)
	}
	slices.SortFunc(s.Trackers, func(a, b Tracker) int {
		return cmp.Or(cmp.Compare(a.Instance, b.Instance), cmp.Compare(a.Address, b.Address))
	})
	s.Health = control.FleetHealth(current)
}

func (s *Status) addPods(ctx context.Context, set pods.Set, state phase.State, leases []control.Lease) {
	measured, loseTwo := set.Status(ctx, state, slices.DeleteFunc(slices.Clone(leases), isSilent))
	s.Pods = append(s.Pods, measured...)
	s.LoseTwo = loseTwo
}

// addStoreProblems lists the stores that do not answer or were found wrong. The probes find the failures that no
// tracker has reported.
func (s *Status) addStoreProblems(state phase.State, embedded bool, probes [2]error) {
	for _, side := range []composite.Side{composite.Old, composite.New} {
		name, health := phase.StoreName(side), s.Health.Of(side)
		if embedded {
			name = "The embedded store"
		}
		if probes[side] != nil {
			health.Failure = cmp.Or(health.Failure, probes[side].Error())
		}
		if health.Failure != "" {
			s.Problems = append(s.Problems, fmt.Sprintf("%s is failing: %s", name, health.Failure))
		}
		if evidence := state.Evidence(side); evidence.Differs && evidence.Remedy != "" {
			s.Problems = append(s.Problems, name+" was found to differ in a way that a plain repair does not end: "+evidence.Remedy)
		} else if evidence.Differs {
			s.Problems = append(s.Problems, name+" was found to differ, so it is not complete until `verifier run --repair` passes")
		}
	}
}

func isSilent(lease control.Lease) bool { return time.Since(lease.Renewed) > phase.LeaseTime }

// goal returns the position that a site would usually go to next.
func goal(state phase.State) phase.Position {
	switch {
	case state.Rung == phase.MySQL:
		return phase.At(phase.DualWrite)
	case state.OnTheWayBack():
		return phase.At(phase.SomeReads)
	case len(state.Instances) > 0:
		return phase.Position{Rung: phase.SomeReads, Percent: ReadSteps[0]}
	}
	for _, percent := range ReadSteps {
		if percent > state.Percent {
			return phase.Position{Rung: phase.SomeReads, Percent: percent}
		}
	}
	return phase.At(phase.Cassandra)
}

// back says how the site would return to MySQL.
func back(state phase.State) string {
	switch {
	case state.Retired || state.Rung == phase.MySQL:
		return ""
	case state.MySQL.Damaged:
		return "`" + state.Remedy() + "` first, as MySQL is damaged"
	case state.Rung == phase.DualWrite:
		return "`migrator phase mysql`, at once; coming forward again needs a new backfill"
	case state.Rung <= phase.SomeReads || state.MySQL.Complete():
		return "`migrator phase dual-write`, at once, even if Cassandra is down"
	case state.MySQL.IsBackfilled():
		return "`verifier run`, then `migrator phase dual-write`"
	default:
		return "`migrator backfill --reverse`, then `verifier run`, then `migrator phase dual-write`"
	}
}

func notes(state phase.State, reports []phase.Report) []string {
	notes := []string{}
	if state.Rung == phase.SomeReads && !state.Cassandra.Complete() && !state.Cassandra.Waived {
		notes = append(notes, "all reads go to MySQL until Cassandra is complete again")
	}
	if state.Rung == phase.SomeReads && state.MySQL.Damaged && state.Cassandra.Complete() {
		notes = append(notes, "all reads go to Cassandra until MySQL is repaired")
	}
	if state.TablesWaived {
		notes = append(notes, "by override, reads stay on Cassandra although it may lack changes to the old tables")
	}
	for _, part := range state.Parts() {
		if lacking := part.LackedBy(reports); part.Stage == phase.Announced && len(lacking) > 0 {
			notes = append(notes, fmt.Sprintf("%s waits for every tracker to be restarted with it; left: %s", part, strings.Join(lacking, ", ")))
		} else if part.Stage == phase.Required && part.Kind == phase.Index {
			notes = append(notes, fmt.Sprintf("%s refuses reads until `migrator backfill` has built it", part))
		}
	}
	return notes
}
