package status

import (
	"cmp"
	"context"
	"math"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/serving/advice"
	"github.com/crossfade/crossfade/repository/driver"
)

// forCassandra is the Consumer of the followers that keep Cassandra's copies right.
const forCassandra = "cassandra"

// FollowerState sums a follower up.
type FollowerState string

// The states of a follower.
const (
	Current     FollowerState = "current"     // it has caught up within feed.MaxLag
	Starting    FollowerState = "starting"    // it has no position, or has only just got one
	Behind      FollowerState = "behind"      // it is slow, or no process runs it
	Failing     FollowerState = "failing"     // its last attempt failed, and it is tried again
	Unavailable FollowerState = "unavailable" // a right or a setting is missing
)

// Follower is where one consumer stands in one server's binary log.
type Follower struct {
	Server string `json:"server"`
	// Consumer is what the changes are applied to: cassandra or rollups.
	Consumer string           `json:"consumer"`
	State    FollowerState    `json:"state"`
	Position driver.LogOffset `json:"position,omitempty"`
	// Troubled is set if an operator must act. A log that was never available is no trouble, since tables may not need it.
	Troubled bool `json:"troubled"`
	// LagSeconds is how long ago the follower last had all that was committed. It is nil without a position.
	LagSeconds *float64 `json:"lag_seconds,omitempty"`
	Changes    int64    `json:"changes"`
	// Log is nil without a position, or if the server does not answer.
	Log  *Log  `json:"log,omitempty"`
	Gaps []Gap `json:"gaps"`
	// Reason and Next say why it is not current, and what to do.
	Reason string `json:"reason,omitempty"`
	Next   string `json:"next,omitempty"`
}

// Log is how much of a server's binary log lies on each side of a follower.
type Log struct {
	UnreadBytes   int64 `json:"unread_bytes"`
	RetainedBytes int64 `json:"retained_bytes"`
	// RetentionSeconds is zero, and LeftSeconds nil, if the server states no limit.
	RetentionSeconds float64 `json:"retention_seconds,omitempty"`
	// LeftSeconds is how long the server will at least keep what the follower has not read.
	LeftSeconds *float64 `json:"left_seconds,omitempty"`
}

// GapKind says how a gap came about.
type GapKind string

// The kinds of gap. Only Missed means that something went wrong.
const (
	First     GapKind = "first"
	Rewritten GapKind = "rewritten"
	Missed    GapKind = "missed"
)

// Gap is a stretch in which changes may have been missed.
type Gap struct {
	Kind GapKind `json:"kind"`
	// Table is empty for all tables of the server.
	Table  string    `json:"table,omitempty"`
	Reason string    `json:"reason"`
	Found  time.Time `json:"found"`
	// NeedsRepair is set unless the migration's ordinary steps close it.
	NeedsRepair bool   `json:"needs_repair"`
	Next        string `json:"next"`
}

func readFollower(ctx context.Context, of feed.Follower, state phase.State) Follower {
	progress, err := of.Progress(ctx)
	if err != nil {
		progress = feed.Progress{Failure: "its position cannot be read: " + err.Error()}
	}
	f := newFollower(of.Server(), of.Consumer, progress, state)
	if f.LagSeconds == nil {
		return f
	}
	if extent, err := of.Describe(ctx, progress.Offset); err == nil {
		f.Log = newLog(extent, *f.LagSeconds)
	} else if f.State == Behind && ctx.Err() != nil {
		f.Reason, f.Next = "the server does not answer", "bring it back; the follower goes on by itself"
	}
	return f
}

func newFollower(server, consumer string, p feed.Progress, state phase.State) Follower {
	f := Follower{Server: server, Consumer: consumer, Position: p.Offset, Changes: p.Changes, Gaps: []Gap{}}
	since := p.CaughtUp
	for _, gap := range p.Gaps {
		f.Gaps = append(f.Gaps, newGap(gap, consumer, state))
		since = cmp.Or(since, gap.Found) // one that has never caught up has been behind since it got its position
	}
	lag := max(time.Since(since), 0)
	if !since.IsZero() {
		f.LagSeconds = new(lag.Round(time.Millisecond).Seconds())
	}
	switch {
	case p.Unavailable != nil:
		f.State, f.Reason, f.Next = Unavailable, p.Unavailable.Reason, p.Unavailable.Fix
		if p.Offset == "" {
			f.Next = "if a table changes and is not append_only, " + f.Next
		}
	case p.Failure != "":
		f.State, f.Reason, f.Next = Failing, advice.Add(p.Failure), "mend that; the follower tries again by itself"
	case p.KeepsUp():
		f.State = Current
	case p.CaughtUp.IsZero() && (since.IsZero() || lag <= feed.MaxLag):
		f.State, f.Reason, f.Next = Starting, "it has not read the log yet", "keep a tracker running, or `migrator backfill --follow`"
	case time.Since(p.LastChange) <= feed.MaxLag:
		f.State, f.Reason, f.Next = Behind, "it is working off a backlog", "wait; if the lag keeps growing, look for a slow store"
	default:
		f.State, f.Reason, f.Next = Behind, "it is not applying changes", "make sure that a tracker or `migrator backfill --follow` runs"
	}
	f.Troubled = f.State == Behind || f.State == Failing || (f.State == Unavailable && p.Offset != "")
	return f
}

func newGap(gap feed.Gap, consumer string, state phase.State) Gap {
	g := Gap{Kind: Missed, Table: gap.Table, Reason: gap.Reason, Found: gap.Found}
	if gap.First {
		g.Kind, g.Reason = First, "this is the time before the follower first started"
	} else if gap.Rewritten {
		g.Kind = Rewritten
	}
	switch {
	case consumer != forCassandra:
		g.Next = "nothing; the rollups are counted again by themselves"
	case gap.Rewritten:
		g.Next = "`migrator backfill`, or wait for a running tracker to copy and check the table again"
	case gap.First || (!state.Cassandra.Complete() && state.Rung != phase.Cassandra):
		g.Next = "the next clean verification closes it"
	default:
		g.NeedsRepair, g.Next = true, "`verifier run --repair`"
	}
	return g
}

// newLog counts on a server removing a file only when its last entry is older than the retention.
func newLog(extent driver.LogExtent, lagSeconds float64) *Log {
	log := &Log{UnreadBytes: extent.UnreadBytes, RetainedBytes: extent.RetainedBytes, RetentionSeconds: extent.Retention.Seconds()}
	if extent.Retention > 0 {
		log.LeftSeconds = new(max(math.Floor(log.RetentionSeconds-lagSeconds), 0))
	}
	return log
}

// shortPosition leaves out what follows the file and the offset, such as a set of GTIDs.
func (f Follower) shortPosition() string {
	short, _, _ := strings.Cut(string(f.Position), " ")
	return short
}

func (f Follower) name() string {
	if f.Consumer == forCassandra {
		return f.Server
	}
	return f.Server + " for " + f.Consumer
}

func (g Gap) tables() string { return cmp.Or(g.Table, "all tables") }
