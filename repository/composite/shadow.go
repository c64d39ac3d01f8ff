package composite

import (
	"context"
	"errors"
	"math/rand/v2"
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
	suspects := differingKeys(answer, other)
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
			return mismatch, nil
		}
	}
	return nil, nil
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

// differingKeys compares two answers as far down as both reach.
func differingKeys(a, b driver.Slice) (keys []events.Key) {
	for len(keys) < maxSuspects && (len(a.Rows) > 0 || len(b.Rows) > 0) {
		if len(a.Rows) == 0 || (len(b.Rows) > 0 && b.Rows[0].Key.Compare(a.Rows[0].Key) > 0) {
			a, b = b, a
		}
		if len(b.Rows) == 0 && b.More {
			break
		}
		if len(b.Rows) == 0 || a.Rows[0] != b.Rows[0] {
			keys = append(keys, a.Rows[0].Key)
		}
		if len(b.Rows) > 0 && a.Rows[0].Key == b.Rows[0].Key {
			b.Rows = b.Rows[1:]
		}
		a.Rows = a.Rows[1:]
	}
	return keys
}
