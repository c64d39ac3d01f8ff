package cassandra

import (
	"context"
	"encoding/binary"
	"errors"

	"github.com/cespare/xxhash/v2"
	"github.com/gocql/gocql"
	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// The tombstone of a removed entry holds its short body. An erasure finds a user's lookup entries through the history,
// which no longer leads to a lookup that the event has left, and no query shows a tombstone. So each such departure is
// noted under its user for as long as the tombstone lasts.
//
// A note's field is the event's key in the history and a hash of the lookup's partition key. Its value is that partition key.

// noteDeparture plans the note for an entry that is removed from a partition. It does nothing for a history.
func (p *plan) noteDeparture(entry driver.Entry, partition []byte) {
	if entry.Partition.IsHistory() {
		return
	}
	at := family.Departures.Row(entry.Key.UserID)
	field := appendKey(nil, driver.History(at.Key), entry.Key.Floor())
	field = binary.BigEndian.AppendUint64(field, xxhash.Sum64(partition))
	expiry := wireInt(cellTTL(family.Departures.TTL))
	p.add(batchedSet, cellPartition(at), len(field)+cellOverhead+len(partition), expiry, partition, []byte(at.Family), []byte(at.Key), field)
}

// eraseDeparted erases the events of some history extents from the lookups that they have left.
func (s *Store) eraseDeparted(ctx context.Context, histories []driver.Extent) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(32)
	for _, history := range histories {
		group.Go(func() error { return s.eraseDepartedOf(ctx, history) })
	}
	return group.Wait()
}

func (s *Store) eraseDepartedOf(ctx context.Context, history driver.Extent) error {
	at := family.Departures.Row(history.Partition.Value)
	from, before := appendKey(nil, history.Partition, history.From), appendKey(nil, history.Partition, history.Before)
	noted := false
	for after := from; ; {
		lookups, last, err := s.departures(ctx, at, after, before)
		if err == nil && len(lookups) > 0 {
			noted, err = true, s.eraseLookups(ctx, lookups)
		}
		if err != nil {
			return err
		}
		if after = last; len(lookups) < cellPageRows {
			break
		}
	}
	if !noted {
		return nil
	}
	p := new(plan)
	p.add(batchedRemoveBetween, cellPartition(at), rowOverhead+len(from)+len(before), []byte(at.Family), []byte(at.Key), from, before)
	return s.send(ctx, p, gocql.LocalQuorum)
}

var errBadDeparture = errors.New("a cell of the family " + family.Departures.Name + " is damaged")

// departures reads a page of notes, and returns the field of the last.
func (s *Store) departures(ctx context.Context, at driver.Address, after, before []byte) (lookups []driver.Extent, last []byte, err error) {
	err = s.use(ctx, func(session *session) error {
		results := cellTable{quorum: gocql.LocalQuorum}.query(ctx, session, at, cellsBetween, at.Family, at.Key, after, before, cellPageRows).Iter()
		var field, partition []byte
		for lookups = nil; results.Scan(&field, &partition); last = field {
			key, _, err := events.CutKey(field)
			lookup, ok := parseLookup(partition)
			if err != nil || !ok {
				return errors.Join(errBadDeparture, results.Close())
			}
			key.UserID = at.Key
			lookups = append(lookups, driver.EventExtent(withWidth(lookup, storedWidth(partition)), key))
		}
		return results.Close()
	})
	return lookups, last, err
}
