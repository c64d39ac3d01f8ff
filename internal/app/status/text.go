package status

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/base/bytesize"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/pods"
)

// maxTrackerLines keeps a large fleet on one screen. Trackers in trouble are always shown.
const maxTrackerLines = 8

// Print writes the status for people.
func (s Status) Print(w io.Writer) {
	last := ""
	line := func(label, text string, args ...any) {
		if label == last {
			label = ""
		} else {
			last = label
		}
		fmt.Fprintf(w, "%-10s %s\n", label, fmt.Sprintf(text, args...))
	}
	switch {
	case s.Phase == "embedded":
		line("Phase", "one embedded store, so nothing to migrate")
	case s.Retired:
		line("Phase", "cassandra, for %s; MySQL is not used", age(s.Since))
	default:
		line("Phase", "%s, for %s", s.Position, age(s.Since))
	}
	for _, problem := range s.Problems {
		problem = strings.TrimSuffix(problem, advise(s.Next)) // that has a line of its own
		line("Problem", "%s", strings.ReplaceAll(problem, "\n", "; "))
	}
	if s.twoStores {
		line("MySQL", "%s%s", evidence(s.MySQL, false), health(s.Health.MySQL))
		line("Cassandra", "%s%s", evidence(s.Cassandra, len(s.Uncovered) > 0), health(s.Health.Cassandra))
		line("Debt", "%d events", s.Debt)
	}
	if h := s.Health; h.Mismatched > 0 {
		line("Shadow", "%.2f%% of %d reads matched; `migrator mismatches` shows the other %d", 100-100*float64(h.Mismatched)/float64(h.Compared), h.Compared, h.Mismatched)
	} else if h.Compared > 0 {
		line("Shadow", "100%% of %d reads matched", h.Compared)
	}
	for _, group := range s.groups() {
		for _, text := range s.linesOf(group) {
			line("Followers", "%s", strings.ReplaceAll(text, "\n", " "))
		}
	}
	for _, text := range pods.Describe(s.Pods, age) {
		line("Pods", "%s", text)
	}
	if s.LoseTwo != nil {
		line("Lose two", "%s: %s", map[bool]string{true: "yes", false: "no"}[s.LoseTwo.OK], s.LoseTwo.Reason)
	}
	s.printTrackers(line)
	for _, job := range s.Jobs {
		line("Jobs", "%s: %d of %d ranges, %d events read, %d workers %s", job.Job, job.SpansDone, job.Spans, job.Read, job.Workers, cmp.Or(job.Waiting, job.Problem))
	}
	for _, note := range s.Notes {
		line("Note", "%s", note)
	}
	var blocked []string
	for _, blocker := range s.Blockers {
		if slices.Contains(s.Uncovered, blocker) {
			blocker.Reason = "Cassandra may lack changes, as said above"
		}
		blocked = append(blocked, fmt.Sprintf("%s: %s", blocker.Gate, blocker.Reason))
	}
	for _, text := range slices.Compact(blocked) {
		line("Blocked", "%s", text)
	}
	if s.Next != "" {
		line("Next", "%s", s.Next)
	}
	if s.Back != "" {
		line("Way back", "%s", s.Back)
	}
}

func (s Status) printTrackers(line func(label, text string, args ...any)) {
	if len(s.Trackers) == 0 {
		line("Trackers", "none is running")
	}
	hidden := 0
	for i, t := range s.Trackers {
		if i >= maxTrackerLines && t.State == "current" && len(t.Problems)+len(t.HotUsers) == 0 {
			hidden++
			continue
		}
		switch {
		case t.State == "silent":
			line("Trackers", "%s %s: silent for %s", t.Instance, t.Address, age(t.Renewed))
			continue
		case t.Address == "":
			line("Trackers", "%s (%s): %s", t.Instance, t.Role, t.State)
		default:
			if t.Pod != "" {
				t.Address += " in " + t.Pod
			}
			line("Trackers", "%s %s: %s, %d events written, lag %d", t.Instance, t.Address, t.State, t.Written, t.Lag)
		}
		for _, problem := range t.Problems {
			line("Trackers", "  %s", strings.ReplaceAll(problem, "\n", "; "))
		}
		for _, hot := range t.HotUsers {
			line("Trackers", "  hot user %s", hot)
		}
	}
	if hidden > 0 {
		line("Trackers", "and %d more, all current", hidden)
	}
}

// linesOf leaves out what the problems have said, and the gaps that a migration's ordinary steps close.
func (f Following) linesOf(g followerGroup) (lines []string) {
	if !slices.ContainsFunc(g.members, func(m Follower) bool { return m.LagSeconds != nil }) {
		lines = []string{fmt.Sprintf("%s: %s", g.names(), g.State)}
	} else {
		for _, member := range g.members {
			lines = append(lines, member.lines()...)
		}
	}
	if g.Reason != "" && !g.Troubled && !f.explains(g) {
		lines = append(lines, "  "+g.Reason+advise(g.Next))
	}
	for _, member := range g.members {
		for _, gap := range member.Gaps {
			if gap.Kind != First && !gap.NeedsRepair && !f.mentions(gap.Reason) {
				lines = append(lines, fmt.Sprintf("%s has a gap in %s: %s%s", member.name(), gap.tables(), gap.Reason, advise(gap.Next)))
			}
		}
	}
	return lines
}

func (f Follower) lines() []string {
	summary := fmt.Sprintf("%s: %s", f.name(), f.State)
	if f.LagSeconds != nil {
		summary += fmt.Sprintf(", lag %s, %d changes applied, at %s", seconds(*f.LagSeconds), f.Changes, f.shortPosition())
	}
	if f.Log == nil {
		return []string{summary}
	}
	left := "the server states no limit to its log"
	if f.Log.LeftSeconds != nil {
		left = seconds(*f.Log.LeftSeconds) + " of log left before a gap"
	}
	return []string{summary, fmt.Sprintf("  %s; %s unread, %s read and still kept", left, bytesize.Text(f.Log.UnreadBytes), bytesize.Text(f.Log.RetainedBytes))}
}

func evidence(e phase.Evidence, uncovered bool) string {
	text := "not backfilled"
	switch {
	case e.Differs:
		text = "differs"
	case uncovered:
		text = "may lack changes to old tables"
	case e.Complete():
		text = "complete as of " + age(e.Verified) + " ago"
	case e.IsBackfilled():
		text = "backfilled " + age(e.Backfilled) + " ago, not verified"
	}
	if e.Waived {
		text += ", but read by override"
	}
	return text
}

func health(h control.StoreHealth) (text string) {
	if h.Reads > 0 {
		text = fmt.Sprintf("; reads p50 %.1f ms, p99 %.1f ms", h.ReadP50, h.ReadP99)
	}
	if h.Errors > 0 {
		text += fmt.Sprintf("; %d errors", h.Errors)
	}
	if h.Failure != "" {
		text += "; failing"
	}
	return text
}

func age(t time.Time) string { return roughly(max(time.Since(t), 0)) }

func seconds(s float64) string {
	if s < 10 {
		return fmt.Sprintf("%.1fs", s)
	}
	return roughly(time.Duration(s * float64(time.Second)))
}

func roughly(d time.Duration) string {
	switch {
	case d >= 48*time.Hour:
		return fmt.Sprintf("%dd", d/(24*time.Hour))
	case d >= time.Hour:
		return strings.TrimSuffix(d.Round(time.Minute).String(), "0s")
	default:
		return d.Round(time.Second).String()
	}
}
