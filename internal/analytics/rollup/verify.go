package rollup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/serving/advice"
	"github.com/crossfade/crossfade/repository/driver"
)

// verifyAtOnce is how many series are compared before their differences are confirmed, with one look at the marks.
const verifyAtOnce = 256

var (
	errClockAhead = fmt.Errorf("%w: a tracker whose clock was far ahead has changed it", errDamaged)
	errUnlisted   = fmt.Errorf("%w: the key is missing from the list of keys", errDamaged)
	errTooMany    = errors.New("too many keys are wrong")
)

// VerifyOptions says how to verify.
type VerifyOptions struct {
	// Repair repairs what is wrong at once. Without it, that is left to the trackers.
	Repair bool
	// Parallel is how many series are compared at once, or 0 for the default of jobs.
	Parallel int
	// Rate limits the rows that are read a second, unless it is 0 or the site's throttle has a rate.
	Rate int64
}

// Verification is what Verify found.
type Verification struct {
	// Verdict is set by Conclude.
	Verdict string `json:"verdict"`
	Keys    int64  `json:"keys"`
	// Wrong counts the keys that were found wrong, Repaired those of them that are right now, and Unreadable those
	// that could not be compared.
	Wrong      int64 `json:"wrong"`
	Repaired   int64 `json:"repaired"`
	Unreadable int64 `json:"unreadable"`
	// Building names the rollups that were left out because they are being built.
	Building []string `json:"building,omitempty"`
	// Findings has the first thousand of the keys that are wrong or unreadable.
	Findings []Finding `json:"findings"`
}

// Conclude sets the verdict, given how the verification ended. It returns an error whenever the verdict is incomplete.
func (v *Verification) Conclude(err error) error {
	if err == nil && v.Unreadable > 0 {
		err = errors.New("some keys cannot be read")
	}
	switch {
	case err != nil:
		v.Verdict = reconcile.Unverified
		return fmt.Errorf("verify the rollups: %w", err)
	case v.Wrong > v.Repaired:
		v.Verdict = reconcile.Differs
	default:
		v.Verdict = reconcile.Equal
	}
	return nil
}

// Finding is a key that is wrong, or could not be compared.
type Finding struct {
	Rollup string `json:"rollup"`
	Key    string `json:"key"`
	// Missing, Extra and Altered count buckets, in all tiers. From and To hold them all.
	Missing int64     `json:"missing"`
	Extra   int64     `json:"extra"`
	Altered int64     `json:"altered"`
	From    time.Time `json:"from,omitzero"`
	To      time.Time `json:"to,omitzero"`
	// Damage is set if stored cells cannot be used, and Unreadable if the key could not be compared.
	Damage     string `json:"damage,omitempty"`
	Unreadable string `json:"unreadable,omitempty"`
	Repaired   bool   `json:"repaired"`
}

// What says what was found.
func (f Finding) What() string {
	return cmp.Or(f.Damage, f.Unreadable, fmt.Sprintf("%d buckets missing, %d extra and %d altered, from %s to %s",
		f.Missing, f.Extra, f.Altered, f.From.Format(time.RFC3339), f.To.Format(time.RFC3339)))
}

type verification struct {
	*Worker
	options VerifyOptions
	scanner job.Scanner
	table   driver.Table
	result  Verification
}

// suspect is a series that is being compared.
type suspect struct {
	rollup *rollup
	key    string
	comparison
	unlisted bool
	err      error
}

func (s *suspect) differs() bool { return len(s.differences) > 0 || s.unlisted }

// Verify computes every bucket of every key from the events, and compares it with what is stored. A bucket that a write
// has yet to change is left out. A key that is wrong stops answering until it is repaired.
func (w *Worker) Verify(ctx context.Context, options VerifyOptions) (Verification, error) {
	v := &verification{Worker: w, options: options, table: w.table(), result: Verification{Findings: []Finding{}}}
	stop := v.scanner.Obey(ctx, job.Pace{Table: v.table, Rate: options.Rate})
	defer stop()
	err := v.run(ctx)
	if errors.Is(err, errTooMany) { // the whole rollup is built again
		err = nil
	}
	return v.result, err
}

func (v *verification) run(ctx context.Context) error {
	if err := v.site.MarkOldRows(ctx); err != nil {
		return err
	}
	d, err := loadCatalog(ctx, v.table)
	if err != nil {
		return err
	}
	if d.Value.Moving {
		return errMoveUnfinished
	}
	if err := v.drainSpool(ctx); err != nil {
		return err
	}
	keys := v.newKeyScan(v.table, d.Value.active(), d.Value.built)
	for _, r := range d.Value.active() {
		if _, included := keys.buildNumbers[r.ID]; !included {
			v.result.Building = append(v.result.Building, r.Name)
		}
	}
	if len(keys.rollups) == 0 {
		return nil
	}
	checkFound := func() error {
		err := v.checkKeys(ctx, keys.rollups, keys.found)
		keys.flush()
		return err
	}
	if err := keys.addListed(ctx, checkFound); err != nil {
		return err
	}
	return keys.addStored(ctx, &v.scanner, checkFound) // the events may have keys that were never listed
}

func (v *verification) checkKeys(ctx context.Context, rollups []rollup, found marks) error {
	for i, r := range rollups {
		for keys := range slices.Chunk(slices.Sorted(maps.Keys(found[r.ID])), verifyAtOnce) {
			var suspects []*suspect
			for _, key := range keys {
				suspects = append(suspects, &suspect{rollup: &rollups[i], key: key})
			}
			if err := v.check(ctx, suspects); err != nil {
				return err
			}
			v.result.Keys += int64(len(keys))
		}
	}
	return nil
}

// check compares some series of one rollup. A comparison can see half of a write, such as a correction's row without
// its marker. So a difference counts only if a second comparison finds the same.
func (v *verification) check(ctx context.Context, suspects []*suspect) error {
	for _, again := range []bool{false, true} {
		var group errgroup.Group
		group.SetLimit(cmp.Or(v.options.Parallel, job.DefaultParallel))
		for _, s := range suspects {
			if s.err == nil && (!again || s.differs()) {
				group.Go(func() error { return v.inspect(ctx, s, again) })
			}
		}
		if err := group.Wait(); err != nil {
			return err
		}
		if err := v.dropExplained(ctx, suspects); err != nil {
			return err
		}
	}
	return v.report(ctx, suspects)
}

// inspect compares one series. It returns an error only if other keys would fail too.
func (v *verification) inspect(ctx context.Context, s *suspect, again bool) error {
	marked := periods{allTime}
	if again {
		marked = nil
		for id := range s.differences {
			marked = append(marked, id.period())
		}
	}
	found, err := v.compare(ctx, s.rollup, s.key, marked.merged())
	if again {
		maps.DeleteFunc(s.differences, func(id bucketID, d difference) bool { return found.differences[id] != d })
	} else {
		s.comparison = found
	}
	if err == nil {
		s.unlisted, err = v.isUnlisted(ctx, s)
	}
	s.err = err
	if err != nil && !v.canRead(ctx, v.table, s.rollup) {
		return fmt.Errorf("rollup %s, key %.64q: %w", s.rollup.Name, s.key, err)
	}
	return nil
}

func (v *verification) isUnlisted(ctx context.Context, s *suspect) (bool, error) {
	stored, err := v.table.Get(ctx, listingAddress(s.rollup.ID), s.key)
	if err == nil {
		_, err = decode[listing](stored)
	}
	return stored == nil && s.counted, err
}

// dropExplained drops the differences that a write explains. A write that a comparison saw had stored its intent
// before. So by now either its intent or mark is still pending, or it has changed the stored bucket.
func (v *verification) dropExplained(ctx context.Context, suspects []*suspect) error {
	byKey := map[string]*suspect{}
	for _, s := range suspects {
		if s.err == nil && s.differs() {
			byKey[s.key] = s
		}
	}
	if len(byKey) == 0 {
		return nil
	}
	if err := v.site.MarkOldRows(ctx); err != nil {
		return err
	}
	pending := marks{}
	for _, table := range []driver.Table{v.tables.workerSpool(v.site.State()), v.table} {
		if table == nil {
			continue
		}
		if err := addPending(ctx, table, pending, func(key string) bool { return byKey[key] != nil }); err != nil {
			return fmt.Errorf("read the marks: %w", err)
		}
	}
	for key, marked := range pending.of(suspects[0].rollup) {
		maps.DeleteFunc(byKey[key].differences, func(id bucketID, _ difference) bool { return marked.overlap(id.period()) })
		byKey[key].unlisted = false
	}
	for _, s := range byKey {
		s.err = v.dropChanged(ctx, s)
	}
	return nil
}

func (v *verification) dropChanged(ctx context.Context, s *suspect) error {
	current, err := loadSeries(ctx, v.table, s.rollup.ID, s.key)
	if err != nil {
		return err
	}
	stored, err := current.pick(ctx, slices.Collect(maps.Keys(s.differences)))
	if err != nil {
		return err
	}
	maps.DeleteFunc(s.differences, func(id bucketID, d difference) bool { return stored[id] != d.stored })
	if s.unlisted {
		s.unlisted, err = v.isUnlisted(ctx, s)
	}
	return err
}

// report records the series that are wrong as faults, and repairs them if the options say so.
func (v *verification) report(ctx context.Context, suspects []*suspect) error {
	r := suspects[0].rollup
	suspects = slices.DeleteFunc(suspects, func(s *suspect) bool { return s.err == nil && !s.differs() })
	if len(suspects) == 0 {
		return nil
	}
	d, err := loadCatalog(ctx, v.table)
	if err != nil {
		return err
	}
	// A build that is due or has begun explains any difference, and will recompute every key.
	if current, _ := d.Value.withID(r.ID); current.BuildNumber != r.BuildNumber || !d.Value.Refresh.since().IsZero() {
		if !slices.Contains(v.result.Building, r.Name) {
			v.result.Building = append(v.result.Building, r.Name)
		}
		return nil
	}
	var findings []Finding
	var wrong faults
	for _, s := range suspects {
		f := s.finding()
		findings = append(findings, f)
		if f.Unreadable == "" {
			wrong = append(wrong, wrongSeries(seriesID{r.ID, s.key}, "the verifier found it wrong: "+f.What()))
		}
	}
	fitted, err := addWrong(ctx, v.table, wrong...)
	if err != nil {
		return err
	}
	left := wrong
	if v.options.Repair && fitted {
		left, err = v.repairNow(ctx, wrong)
		if err != nil {
			return err
		}
	}
	for i, f := range findings {
		f.Repaired = f.Unreadable == "" && left.of(seriesID{r.ID, suspects[i].key}) == nil
		v.result.add(f)
	}
	if !fitted {
		return errTooMany
	}
	return nil
}

// repairNow returns the faults that are left. A tracker may repair the same series meanwhile, which does no harm.
func (v *verification) repairNow(ctx context.Context, wrong faults) (faults, error) {
	all, err := loadFaults(ctx, v.table)
	if err != nil {
		return nil, err
	}
	own := slices.DeleteFunc(all, func(f fault) bool { return wrong.of(f.id()) == nil })
	if err := v.repairBatch(ctx, v.table, own); err != nil && !errors.Is(err, ErrSetAside) {
		return nil, err
	}
	return loadFaults(ctx, v.table)
}

func (s *suspect) finding() Finding {
	f := Finding{Rollup: s.rollup.Name, Key: asText(s.key)}
	switch {
	case errors.Is(s.err, errDamaged):
		f.Damage = s.err.Error()
		return f
	case s.err != nil:
		f.Unreadable = advice.Add(s.err.Error())
		return f
	case len(s.differences) == 0:
		f.Damage = errUnlisted.Error()
		return f
	}
	all := period{maxTime, minTime}
	for id, d := range s.differences {
		all = period{min(all.From, id.start), max(all.To, id.period().To)}
		switch {
		case d.stored.Count == 0:
			f.Missing++
		case d.computed.Count == 0:
			f.Extra++
		default:
			f.Altered++
		}
	}
	f.From, f.To = clampedTime(all.From), clampedTime(all.To)
	return f
}

func (v *Verification) add(f Finding) {
	if f.Unreadable != "" {
		v.Unreadable++
	} else {
		v.Wrong++
	}
	if f.Repaired {
		v.Repaired++
	}
	if len(v.Findings) < maxFaults {
		v.Findings = append(v.Findings, f)
	}
}
