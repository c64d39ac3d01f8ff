package family

// Erasure is what an erasure does about a family. Exactly one of its fields is set.
type Erasure struct {
	// Holder names the erasure.Holder that removes a user's data from it.
	Holder string
	// Harmless says why it needs none.
	Harmless string
}

// OnErasure returns the zero value for a family that nobody has decided about, which a test refuses.
func (f Family) OnErasure() Erasure { return erasures[f] }

var (
	impersonal    = Erasure{Harmless: "it holds nothing of any event"}
	hashed        = Erasure{Harmless: "it holds only hashes and sums"}
	tablePosition = Erasure{Harmless: "it holds at most the key of an old table's newest row, which only the table's owner can delete"}
	endsSoon      = Erasure{Harmless: "what it holds of users ends within minutes"}
	sweepPosition = Erasure{Harmless: "the sweep deletes its positions before an erasure is done"}

	positions = Erasure{Holder: "positions of jobs"}
	notes     = Erasure{Holder: "notes of corrections"}
	rollups   = Erasure{Holder: "rollup keys"}
)

var erasures = map[Family]Erasure{
	State:         impersonal,
	History:       impersonal,
	Site:          impersonal,
	Leases:        endsSoon, // the busiest users
	StandbyLeases: endsSoon,
	Debt:          {Holder: "keys of owed events"},
	DebtKeys:      {Holder: "keys of owed events"},
	Mismatches:    {Holder: "mismatches"},
	WriteJournal:  impersonal,
	TableMarks:    tablePosition,
	Probes:        impersonal,

	WorkLeases:             impersonal,
	Throttle:               impersonal,
	Jobs:                   positions,
	CopyCheckpoints:        positions,
	FingerprintCheckpoints: positions,
	LocateCheckpoints:      positions,
	Sketches:               hashed,
	Suspects:               {Holder: "suspects of verifications"},
	Quarantine:             {Holder: "quarantined rows"},

	Followers:      impersonal,
	LogDefinitions: impersonal,
	Barrier:        impersonal,

	CopiedTables: impersonal,
	Purges:       impersonal,
	Kept:         {Holder: "kept rows"},
	KeptLists:    impersonal,
	RemovedKeys:  {Harmless: "it holds keys without bodies, and ends with the tombstones that hold the same keys"},
	Departures:   {Harmless: "the store erases it together with the user's history"},

	EmptiedBuckets: {Harmless: "it holds an indexed value only until the bucket's listing, which holds it too, is deleted"},

	ErasureList:       hashed,
	ErasureListCopies: hashed,
	OpenErasures:      impersonal,
	ErasureUsers:      {Harmless: "the eraser deletes each chunk of ids once every place has dealt with it"},
	ErasureReceipts:   impersonal,
	UnsweptErasures:   impersonal,
	ErasureSweep:      sweepPosition,
	SweepCheckpoints:  sweepPosition,

	Corrected:       hashed,
	CorrectedIDs:    hashed,
	CorrectedRows:   hashed,
	CorrectedRowIDs: hashed,
	UrgentBacklog:   notes,
	RoutineBacklog:  notes,
	Bookmarks:       impersonal,
	FormatOneNotes:  notes,

	Rollups:     rollups,
	RollupHeads: rollups,
	RollupPages: rollups,
	RollupKeys:  rollups,
	RollupMarks: rollups,
	RollupSpool: endsSoon,
	Alerts:      rollups,

	CacheEntries: {Holder: "cache entries"},
	CacheJournal: endsSoon,
	CacheState:   impersonal,
}
