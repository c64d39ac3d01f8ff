package eraser

import (
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/erasure"
)

// Stage says how far an erasure has come.
type Stage string

// The stages, in order.
const (
	Planned  Stage = "dry-run"  // nothing was stored or changed
	Accepted Stage = "accepted" // stored, but some of its users may still be served
	Hidden   Stage = "hidden"   // no tracker serves or stores any of it
	Removed  Stage = "removed"  // all that can be found by the users' ids is removed
	Done     Stage = "done"     // a scan of every store has removed whatever was left
)

// Receipt is the record of one erasure. What is stored of it names no user.
type Receipt struct {
	// ID is empty for a dry run. Newer ids sort first.
	ID       string `json:"id,omitempty"`
	Stage    Stage  `json:"stage"`
	Actor    string `json:"actor"`
	Reason   string `json:"reason,omitempty"`
	Suppress bool   `json:"suppress"`

	// Users counts each id once. NotFound counts those of whom nothing was found, and whose id may thus be mistyped.
	Users    int64 `json:"users"`
	NotFound int64 `json:"users_not_found"`

	Requested time.Time `json:"requested"`
	Hidden    time.Time `json:"hidden,omitzero"`
	Removed   time.Time `json:"removed,omitzero"`
	Done      time.Time `json:"done,omitzero"`

	// Places has each store and pod, and the dead letters. The others in which nothing was found share one outcome.
	Places []Outcome `json:"places"`
	// OldTables lists those that have rows of the users. Crossfade hides these rows, and only their owner can delete them.
	OldTables []TableRows `json:"old_tables,omitempty"`
	// Swept counts what the final scan removed, of these users and of all others who were ever erased.
	Swept int64 `json:"swept"`
	// Problem is why the erasure does not advance, where that is no single place's fault.
	Problem string `json:"problem,omitempty"`
	// Remains says, in sentences, what Crossfade cannot remove.
	Remains []string `json:"cannot_remove"`

	// Statements name the users, so they are never stored. Only the caller who asked for the erasure gets them.
	Statements []Statement `json:"statements,omitempty"`
}

// Outcome is what an erasure has done in one store, pod or erasure.Holder.
type Outcome struct {
	Place string `json:"place"`
	// In a store, Found and Removed count rows: each version and marker of an event, together with its lookup entries.
	Found   int64 `json:"found"`
	Removed int64 `json:"removed"`
	// Unreadable counts what is left there that cannot be tied to any user for sure, and so may concern these.
	Unreadable int64 `json:"unreadable,omitempty"`
	// Unsearched is set if the place did not answer when the erasure began, so that Found may be too low.
	Unsearched bool `json:"unsearched,omitempty"`
	// Owed is set until the removal there is complete. Problem is why the last attempt failed.
	Owed    bool   `json:"owed"`
	Problem string `json:"problem,omitempty"`
}

// TableRows counts the users' rows in one old table.
type TableRows struct {
	Table string `json:"table"` // server/table
	Rows  int64  `json:"rows"`
}

// Statement deletes one user's rows from an old table.
type Statement struct {
	Server string `json:"server"`
	Table  string `json:"table"`
	Rows   int64  `json:"rows"`
	SQL    string `json:"sql"`
}

// Owed returns the places in which the removal is not complete.
func (r *Receipt) Owed() []Outcome {
	return slices.DeleteFunc(slices.Clone(r.Places), func(o Outcome) bool { return !o.Owed })
}

// otherRecords stands for all minor places in which nothing was found.
const otherRecords = "other records"

// brief returns a receipt as callers see it. What is stored has an outcome for every place, mostly of zeros.
func (e *Eraser) brief(r Receipt) Receipt {
	all, others := r.Places, Outcome{Place: otherRecords}
	r.Places = nil
	for _, o := range all {
		if o.Found+o.Removed > 0 || !e.isMinor(o.Place) {
			r.Places = append(r.Places, o)
			continue
		}
		others.Owed, others.Unsearched = others.Owed || o.Owed, others.Unsearched || o.Unsearched
		if others.Problem == "" && o.Problem != "" {
			others.Problem = o.Place + ": " + o.Problem
		}
	}
	if len(r.Places) < len(all) {
		r.Places = append(r.Places, others)
	}
	return r
}

// isMinor is false for a store, and for a holder in which more may be left than was found.
func (e *Eraser) isMinor(place string) bool {
	return place == oldTablesName || slices.ContainsFunc(e.Holders, func(h erasure.Holder) bool {
		_, mayHaveMore := h.(partlyReadable)
		return h.Name() == place && !mayHaveMore
	})
}

func (r *Receipt) clone() Receipt {
	c := *r
	c.Places, c.OldTables, c.Remains = slices.Clone(r.Places), slices.Clone(r.OldTables), slices.Clone(r.Remains)
	return c
}

// addRemains adds a sentence once.
func (r *Receipt) addRemains(sentence string) {
	if !slices.Contains(r.Remains, sentence) {
		r.Remains = append(r.Remains, sentence)
	}
}

// outcome returns a place's outcome, which it adds if that is missing.
func (r *Receipt) outcome(place string) *Outcome {
	i := slices.IndexFunc(r.Places, func(o Outcome) bool { return o.Place == place })
	if i < 0 {
		i = len(r.Places)
		r.Places = append(r.Places, Outcome{Place: place, Owed: r.Stage != Planned})
	}
	return &r.Places[i]
}

func (r *Receipt) addTableRows(table string, rows int64) {
	if i := slices.IndexFunc(r.OldTables, func(t TableRows) bool { return t.Table == table }); i >= 0 {
		r.OldTables[i].Rows += rows
	} else {
		r.OldTables = append(r.OldTables, TableRows{table, rows})
	}
}

// Summary says what all erasures still owe.
type Summary struct {
	// Owed counts the erasures that are not yet removed everywhere, and OwedSince is when the oldest was requested.
	Owed      int       `json:"owed"`
	OwedSince time.Time `json:"owed_since,omitzero"`
	// Places names those that they wait for.
	Places []string `json:"places,omitempty"`
	// Unswept counts the erasures that are removed and wait for the final scan, which takes hours on a large site.
	Unswept      int       `json:"unswept"`
	UnsweptSince time.Time `json:"unswept_since,omitzero"`
	// Problem is why one of them does not advance, if that is known.
	Problem string `json:"problem,omitempty"`
}
