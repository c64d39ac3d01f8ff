package feed

import (
	"slices"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

// MaxLag is how long ago a follower may last have caught up, and still count as keeping up.
const MaxLag = 15 * time.Second

// Progress is how far the Follower of one server has come. It is zero until one has run.
type Progress struct {
	// Run identifies the one call of Follower.Run that may move Offset.
	Run    string           `json:"run,omitempty"`
	Offset driver.LogOffset `json:"offset,omitempty"`
	// Definitions names the cell that holds the rest of the position, which is too large to store with every batch.
	Definitions string `json:"definitions,omitempty"`
	// CaughtUp is a time such that all that was committed before it has been applied.
	CaughtUp time.Time `json:"caught_up,omitzero"`
	// Changes counts the changes that have been applied. LastChange is when the latest was.
	Changes    int64     `json:"changes,omitempty"`
	LastChange time.Time `json:"last_change,omitzero"`
	// AsOf is that of the latest batch that was begun.
	AsOf time.Time `json:"as_of,omitzero"`

	// Gaps holds those that are open. GapCount counts all that there have been.
	Gaps     []Gap `json:"gaps,omitempty"`
	GapCount int64 `json:"gap_count,omitempty"`
	// Losses is the count that Follower.NoteLosses was last given.
	Losses int64 `json:"losses,omitempty"`
	// Unfollowable is that of driver.LogBatch.
	Unfollowable map[string]string `json:"unfollowable,omitempty"`

	// Unavailable or Failure says why the last run ended, until the next one has read from the log.
	// Ended identifies that run.
	Ended       string                 `json:"ended,omitempty"`
	Unavailable *driver.LogUnavailable `json:"unavailable,omitempty"`
	Failure     string                 `json:"failure,omitempty"`
}

// Gap says that changes may have been missed.
type Gap struct {
	// Number is the Progress.GapCount that includes it. Work that began at that count or later may close it.
	Number int64 `json:"number"`
	// Table is server/table, or empty for all tables of the server.
	Table  string    `json:"table,omitempty"`
	Reason string    `json:"reason"`
	Found  time.Time `json:"found"`
	// Since is a time before which it has missed no change, or zero if none is known.
	Since time.Time `json:"since,omitzero"`
	// Rewritten is set if copying the table alone closes the gap. Any other needs a whole verification.
	Rewritten bool `json:"rewritten,omitempty"`
	// First is set for the time before the log was first followed.
	First bool `json:"first,omitempty"`
}

// KeepsUp reports whether a follower has caught up lately.
func (p Progress) KeepsUp() bool {
	return p.Unavailable == nil && time.Since(p.CaughtUp).Abs() <= MaxLag
}

// GapOf returns the open gap that concerns a table, or nil. Of several, it prefers one that needs a whole verification.
func (p Progress) GapOf(table string) (found *Gap) {
	for i, gap := range p.Gaps {
		if (gap.Table == "" || gap.Table == table) && (found == nil || found.Rewritten) {
			found = &p.Gaps[i]
		}
	}
	return found
}

// Covers reports whether every change to a table has been applied, or soon will be.
func (p Progress) Covers(table string) bool {
	return p.KeepsUp() && p.GapOf(table) == nil && p.Unfollowable[table] == ""
}

// open adds a gap. It replaces an earlier one of the same table and kind, since what closes the later closes both.
func (p *Progress) open(gap Gap) {
	p.GapCount++
	gap.Number, gap.Found, gap.Since = p.GapCount, time.Now().UTC(), p.CaughtUp
	if i := slices.IndexFunc(p.Gaps, func(g Gap) bool { return g.Table == gap.Table && g.Rewritten == gap.Rewritten }); i >= 0 {
		gap.Since = p.Gaps[i].Since
		p.Gaps = slices.Delete(p.Gaps, i, i+1)
	}
	p.Gaps = append(p.Gaps, gap)
}

// advance records a batch that has been applied.
func (p *Progress) advance(batch Batch) {
	p.Offset = batch.Next.Offset
	p.Ended, p.Unavailable, p.Failure = "", nil, ""
	if !batch.AsOf.IsZero() {
		p.LastChange = time.Now().UTC()
	}
	p.Changes += int64(len(batch.Changes))
	for _, event := range batch.Events {
		if event.Kind != driver.Dropped {
			p.open(Gap{Table: event.Table, Reason: event.Reason, Rewritten: event.Kind == driver.Rewritten})
		}
	}
	for table, reason := range p.Unfollowable {
		if batch.Unfollowable[table] == "" {
			p.open(Gap{Table: table, Reason: "until now, " + reason})
		}
	}
	p.Unfollowable = batch.Unfollowable
	if !batch.CaughtUp.IsZero() { // last, since the gaps begin at the former time
		p.CaughtUp = batch.CaughtUp.UTC()
	}
}

// Trouble says why a follower does not keep up.
func (p Progress) Trouble() string {
	switch {
	case p.Unavailable != nil:
		return p.Unavailable.Error()
	case p.Failure != "":
		return p.Failure
	case p.CaughtUp.IsZero():
		return "it has never caught up"
	}
	return "it last caught up " + time.Since(p.CaughtUp).Round(time.Second).String() + " ago"
}
