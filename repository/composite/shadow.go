package composite

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	maxShadows         = 16        // at a time; further samples are dropped
	shadowSlotBytes    = 512 << 10 // a larger answer counts as several
	maxSuspects        = 10        // rows of one read that are looked at again
	shadowReadTimeout  = 5 * time.Second
	defaultShadowGrace = 12 * time.Second
)

// Mismatch is a lasting difference between the stores.
type Mismatch struct {
	Partition driver.Partition
	// Rows holds, for each key that differs, the row in each Side, or nil where there is none.
	Rows [][2]*driver.Row
}

// shadow compares an answer with the other store's, without making the caller wait.
func (s *Store) shadow(answered Side, partition driver.Partition, r driver.Range, answer driver.Slice) {
	if rand.Float64()*100 >= s.options.ShadowPercent {
		return
	}
	slots := slotsFor(answer)
	if !s.shadowSlots.TryAcquire(slots) {
		return
	}
	s.shadows.Go(func() {
		defer s.shadowSlots.Release(slots)
		if mismatch, err := s.compare(answered, partition, r, answer); err == nil {
			s.options.Observer.Compared(mismatch)
		}
	})
}

func slotsFor(answer driver.Slice) int64 {
	bytes := 0
	for i := range answer.Rows {
		bytes += answer.Rows[i].Size()
	}
	return int64(min(1+bytes/shadowSlotBytes, maxShadows))
}

// compare reads the rows that differ again and again for ShadowGrace, since a write may have reached only one store so far.
func (s *Store) compare(answered Side, partition driver.Partition, r driver.Range, answer driver.Slice) (*Mismatch, error) {
	other, err := s.shadowRead(1-answered, partition, r)
	if err != nil {
		return nil, err
	}
	var answers [2]driver.Slice
	answers[answered], answers[1-answered] = answer, other
	suspects, err := s.suspects(answers)
	if err != nil {
		return nil, err
	}
	deadline := time.Now().Add(s.options.ShadowGrace)
	for pause := s.options.ShadowGrace / 128; len(suspects) > 0; pause *= 2 {
		if err := periodic.Sleep(s.closing, min(pause, time.Until(deadline))); err != nil {
			return nil, err
		}
		mismatch := &Mismatch{Partition: partition}
		lasting := suspects[:0]
		for _, key := range suspects {
			rows, err := s.readBoth(partition, key)
			if err != nil {
				return nil, err
			}
			if rows[Old] != rows[New] && (rows[Old] == nil || rows[New] == nil || *rows[Old] != *rows[New]) {
				lasting = append(lasting, key)
				mismatch.Rows = append(mismatch.Rows, rows)
			}
		}
		suspects = lasting
		if len(suspects) > 0 && !time.Now().Before(deadline) {
			if mismatch.Rows, err = s.withoutChanging(mismatch); err != nil {
				return nil, err
			}
			// A row may have been purged since, or its table only now be known to be gone.
			if mismatch.Rows, err = s.withoutPurged(mismatch.Rows); err != nil || len(mismatch.Rows) == 0 {
				return nil, err
			}
			return mismatch, nil
		}
	}
	return nil, nil
}

// suspects returns the first keys under which two answers differ, other than those of purged rows.
func (s *Store) suspects(answers [2]driver.Slice) (keys []events.Key, err error) {
	differing, err := s.withoutPurged(differingRows(answers))
	for _, rows := range differing[:min(len(differing), maxSuspects)] {
		keys = append(keys, cmp.Or(rows[Old], rows[New]).Key)
	}
	return keys, err
}

func (s *Store) withoutPurged(differing [][2]*driver.Row) ([][2]*driver.Row, error) {
	var onlyNew []*driver.Row
	for _, rows := range differing {
		if rows[Old] == nil {
			onlyNew = append(onlyNew, rows[New])
		}
	}
	if s.options.Purged == nil || len(onlyNew) == 0 {
		return differing, nil
	}
	ctx, cancel := context.WithTimeout(s.closing, shadowReadTimeout)
	defer cancel()
	purged, err := s.options.Purged(ctx, onlyNew)
	return slices.DeleteFunc(differing, func(rows [2]*driver.Row) bool { return rows[Old] == nil && purged[rows[New].Key] }), err
}

// readBoth returns the row that each store has under a key, or nil where there is none.
func (s *Store) readBoth(partition driver.Partition, key events.Key) (rows [2]*driver.Row, err error) {
	for side := range rows {
		slice, err := s.shadowRead(Side(side), partition, driver.Only(key))
		if err != nil {
			return rows, err
		}
		if len(slice.Rows) > 0 {
			rows[side] = &slice.Rows[0]
		}
	}
	return rows, nil
}

var errNotComparable = errors.New("the stores are no longer both written")

func (s *Store) shadowRead(side Side, partition driver.Partition, r driver.Range) (slice driver.Slice, err error) {
	ctx, cancel := context.WithTimeout(s.closing, shadowReadTimeout)
	defer cancel()
	err = s.options.Router.Attempt(ctx, func(ctx context.Context, plan Plan) error {
		if !plan.Shadow {
			return errNotComparable
		}
		slice, err = s.read(ctx, side, partition, r)
		return err
	})
	return slice, err
}

// differingRows compares two answers as far down as both reach. It returns pairs as a Mismatch holds them.
func differingRows(answers [2]driver.Slice) (differing [][2]*driver.Row) {
	for len(answers[Old].Rows) > 0 || len(answers[New].Rows) > 0 {
		var next [2]*driver.Row
		for side, answer := range answers {
			if len(answer.Rows) > 0 {
				next[side] = &answer.Rows[0]
			} else if answer.More {
				return differing
			}
		}
		if next[Old] != nil && next[New] != nil {
			if order := next[Old].Key.Compare(next[New].Key); order > 0 {
				next[New] = nil
			} else if order < 0 {
				next[Old] = nil
			}
		}
		if next[Old] == nil || next[New] == nil || *next[Old] != *next[New] {
			differing = append(differing, next)
		}
		for side, row := range next {
			if row != nil {
				answers[side].Rows = answers[side].Rows[1:]
			}
		}
	}
	return differing
}
