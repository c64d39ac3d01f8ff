package phase

// Quarantine sums up the rows that the last whole backfill or verification could not take as events.
type Quarantine struct {
	Rows int64 `json:"rows"`
	// Fingerprint stands for the set of rows. An operator accepts one set, not whatever may join it later.
	Fingerprint uint64 `json:"fingerprint"`
	Accepted    uint64 `json:"accepted,omitempty"`
	// Job is the job that lists them.
	Job string `json:"job"`
}

// Holds reports whether there are rows that nobody has agreed to leave behind.
func (q Quarantine) Holds() bool { return q.Rows > 0 && q.Fingerprint != q.Accepted }
