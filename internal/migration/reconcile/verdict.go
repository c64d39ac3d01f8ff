package reconcile

import (
	"cmp"
	"fmt"
	"time"
)

// The verdicts.
const (
	Equal      = "equal"
	Differs    = "differs"
	Unverified = "incomplete"
)

// Verdict is the result of a verification. It counts events, however many of an event's entries differ.
type Verdict struct {
	// Verdict is Equal also if all that differed was repaired.
	Verdict string `json:"verdict"`
	// Source is the store that was taken to be right. It is Target too where only one store is written.
	Source   string `json:"source"`
	Target   string `json:"target"`
	Checked  int64  `json:"checked"`
	Missing  int64  `json:"missing"`
	Extra    int64  `json:"extra"`
	Altered  int64  `json:"altered"`
	Stale    int64  `json:"stale"`
	Changed  int64  `json:"changed"`
	Erased   int64  `json:"erased,omitempty"`
	Repaired int64  `json:"repaired"`
	// BeingErased counts the entries of erased users that were left to an erasure which is under way. They do not change the verdict.
	BeingErased int64 `json:"being_erased,omitempty"`
	// Deleted counts those of Extra that are copies of deleted rows, and Purges says which of them look like a purge.
	Deleted int64   `json:"deleted"`
	Purges  []Purge `json:"purges,omitempty"`
	// ShownAgain counts the kept rows that a repair has put back, since purged_after now covers them.
	ShownAgain int64 `json:"shown_again,omitempty"`
	// Remedy says what to do about the differences that are left, if a plain repair will not do.
	Remedy string `json:"remedy,omitempty"`
	// Quarantined counts the rows of old tables that cannot be events. They do not change the verdict.
	Quarantined int64 `json:"quarantined"`
	// AsOf is when the oldest scan began that the verdict rests on.
	AsOf time.Time `json:"as_of,omitzero"`
	// Changes is set if only those were checked. OldTables is set if the old tables were compared although Source is Cassandra.
	Changes   *Changes `json:"changes,omitempty"`
	OldTables bool     `json:"old_tables,omitempty"`
	// Unproven lists the old tables that may have changed during the run without Cassandra getting that.
	Unproven []Unproven `json:"unproven,omitempty"`
	// Earlier lists the verifications that had begun before the command did.
	Earlier []Earlier `json:"earlier,omitempty"`
	// Pods is empty for a site in one data centre. Otherwise a difference counts once for each pod that has it.
	Pods []PodVerdict `json:"pods,omitempty"`
}

// result is what one comparison found.
type result struct {
	Verdict
	run *jobRun
	// wrong says which stores are left wrong.
	wrong [2]bool
}

func (v Verdict) String() string {
	text := fmt.Sprintf("%d checked, %d missing, %d extra, %d altered, %d stale", v.Checked, v.Missing, v.Extra, v.Altered, v.Stale)
	if v.Changed > 0 {
		text += fmt.Sprintf(", %d changed", v.Changed)
	}
	if v.Erased > 0 {
		text += fmt.Sprintf(", %d erased", v.Erased)
	}
	text += fmt.Sprintf(", %d repaired", v.Repaired)
	if v.ShownAgain > 0 {
		text += fmt.Sprintf(", %d shown again", v.ShownAgain)
	}
	if v.Quarantined > 0 {
		text += fmt.Sprintf(", %d quarantined", v.Quarantined)
	}
	if v.BeingErased > 0 {
		text += fmt.Sprintf("; %d entries of erased users are left to the erasures that are under way", v.BeingErased)
	}
	if c := v.Changes; c != nil {
		text += fmt.Sprintf("; %d changes since %s, as of %s", c.Count, c.Since.Format(time.RFC3339), v.AsOf.Format(time.RFC3339))
	}
	for _, unproven := range v.Unproven {
		text += "; " + unproven.String()
	}
	for _, earlier := range v.Earlier {
		text += "; " + earlier.String()
	}
	return text
}

// Next says what to do about a verdict of Differs.
func (v Verdict) Next() string {
	if len(v.Purges) > 0 && v.Remedy == "" {
		return "set purged_after if those rows were purged, and then verifier run --repair"
	}
	return cmp.Or(v.Remedy, "verifier run --repair")
}

func (v Verdict) hasFindings() bool {
	return v.Missing+v.Extra+v.Altered+v.Stale+v.Changed+v.Erased > 0
}
