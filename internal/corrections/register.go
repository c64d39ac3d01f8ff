package corrections

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

// maxDirectLookups lets a short-lived process write a few events without reading the whole journal.
const maxDirectLookups = 200

// register is a durable set of events that all processes share. Each member is stored twice: in a journal, from which a
// process fills its local copy, and in a cell of its own, which answers for one event without a local copy.
// A member stays for at least the TTL of the journal's family, or for ever if that is zero.
type register struct {
	journal journal
	cells   family.Family
	// direct is how many more events may be looked up one by one, before reading the whole journal is cheaper.
	direct atomic.Int64
	local  atomic.Pointer[localCopy]
}

func newRegister(j journal, cells family.Family, direct int64) *register {
	g := &register{journal: j, cells: cells}
	g.direct.Store(direct)
	g.local.Store(g.newLocalCopy())
	return g
}

// origin is the second byte of a register's journal cell.
type origin byte

const (
	original origin = iota
	copied          // from another table, to which it must not be copied back
)

// ttl keeps a cell until its whole partition is past the horizon, so that no reader meets expired cells.
func (g *register) ttl() time.Duration { return g.journal.family.TTL + g.journal.period }

// start returns the position from which the journal holds members.
func (g *register) start(now time.Time) string {
	if g.journal.family.TTL == 0 {
		return ""
	}
	return driver.PositionAt(now.Add(-g.journal.family.TTL))
}

// address spreads the members' own cells over sixteen partitions, which are only ever read by field.
func (g *register) address(hash eventHash) driver.Address {
	return g.cells.Row(fmt.Sprintf("%x", hash[0]>>4))
}

func (g *register) add(ctx context.Context, hashes []eventHash, from origin) error {
	if len(hashes) == 0 {
		return nil
	}
	records := make([][]byte, len(hashes))
	for i := range hashes {
		records[i] = hashes[i][:]
	}
	// The journal comes first, so that a member with a cell is known to be in both.
	err := g.appendToJournal(ctx, records, from)
	if err == nil {
		err = g.setOwnCells(ctx, hashes)
	}
	if err != nil {
		return fmt.Errorf("note corrections: %w", err)
	}
	g.local.Load().events.add(hashes)
	return nil
}

func (g *register) setOwnCells(ctx context.Context, hashes []eventHash) error {
	own := map[driver.Address][]driver.Cell{}
	for _, hash := range hashes {
		at := g.address(hash)
		own[at] = append(own[at], driver.Cell{Field: string(hash[:]), Value: []byte{noteFormat}})
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(4)
	for at, cells := range own {
		group.Go(func() error { return g.journal.table.Set(ctx, at, cells, g.ttl()) })
	}
	return group.Wait()
}

// appendToJournal writes the records again if the write was so slow that readers may have passed their date.
// If the table is always slow it stops trying, and readers find the records when they next look back by maxDelay.
func (g *register) appendToJournal(ctx context.Context, records [][]byte, from origin) error {
	const attempts = 2
	for range attempts {
		start := time.Now()
		now, err := g.journal.table.clock.now(ctx)
		if err != nil {
			return err
		}
		err = g.journal.append(ctx, now, []byte{noteFormat, byte(from)}, records, g.ttl())
		if err != nil || time.Since(start) < usualDelay {
			return err
		}
	}
	return nil
}

// membersOf returns the members in those of a journal's cells that have one of the origins, or in all if none is given.
// It ignores an incomplete record in a damaged cell. The verifier covers those events.
func membersOf(cells []driver.Cell, origins ...origin) (hashes []eventHash, err error) {
	for _, cell := range cells {
		if err := checkFormat(cell.Value); err != nil {
			return nil, err
		}
		if len(cell.Value) < 2 || (origins != nil && !slices.Contains(origins, origin(cell.Value[1]))) {
			continue
		}
		for record := range slices.Chunk(cell.Value[2:], len(eventHash{})) {
			if len(record) == len(eventHash{}) {
				hashes = append(hashes, eventHash(record))
			}
		}
	}
	return hashes, nil
}

// among returns the rows of members, in their order. It knows every member that was added before asOf.
func (g *register) among(ctx context.Context, rows []*driver.Row, asOf time.Time) ([]*driver.Row, error) {
	if len(rows) == 0 {
		return nil, nil
	}
	local := g.local.Load()
	if !local.isLoaded() && g.direct.Add(-int64(len(rows))) >= 0 {
		return g.confirm(ctx, rows)
	}
	if err := local.refresh(ctx, asOf); err != nil {
		return nil, fmt.Errorf("read the notes of corrections: %w", err)
	}
	matched, certain := local.events.matches(rows)
	if certain {
		return matched, nil
	}
	return g.confirm(ctx, matched)
}

// confirm returns the rows whose events have a cell, in their order.
func (g *register) confirm(ctx context.Context, rows []*driver.Row) ([]*driver.Row, error) {
	found := make([]*driver.Row, len(rows))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i, row := range rows {
		group.Go(func() error {
			hash := hashEvent(row.Key.UserID, row.Key.ID)
			value, err := g.journal.table.Get(ctx, g.address(hash), string(hash[:]))
			if value != nil {
				found[i] = row
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, fmt.Errorf("read the notes of corrections: %w", err)
	}
	return slices.DeleteFunc(found, func(row *driver.Row) bool { return row == nil }), nil
}

// without returns the rows that are not in some, which must be in the same order.
func without(rows, some []*driver.Row) (others []*driver.Row) {
	for len(some) > 0 {
		i := slices.Index(rows, some[0])
		others = append(others, rows[:i]...)
		rows, some = rows[i+1:], some[1:]
	}
	if others == nil {
		return rows
	}
	return append(others, rows...)
}

// follow keeps the local copy up to date. Members cannot be removed from it, so it is replaced every few days.
func (g *register) follow(ctx context.Context) error {
	const renewAfter = 3 * 24 * time.Hour
	w := g.local.Load()
	if time.Since(w.made) > renewAfter {
		w = g.newLocalCopy()
	}
	if err := w.refresh(ctx, time.Now().Add(-pollEvery/2)); err != nil {
		return err
	}
	g.local.Store(w)
	return nil
}

// takeOver adds the members that another table's register has gained since the last call of any process.
func (g *register) takeOver(ctx context.Context, from *register) error {
	mark := bookmark{g.journal.table, "copied " + g.journal.family.Name}
	after, err := mark.get(ctx)
	if err != nil {
		return err
	}
	now, err := from.journal.table.clock.now(ctx)
	if err != nil {
		return err
	}
	settled := driver.PositionAt(now.Add(-maxDelay))
	err = from.journal.read(ctx, max(after, from.start(now)), func(cells []driver.Cell) error {
		all, err := membersOf(cells, original)
		if err != nil {
			return err
		}
		if err := g.add(ctx, all, copied); err != nil {
			return err
		}
		return mark.set(ctx, min(cells[len(cells)-1].Field, settled))
	})
	if err != nil {
		return err
	}
	return mark.set(ctx, settled)
}

// mirror stores every cell of another register under the same field, so doing it twice adds nothing.
func (g *register) mirror(ctx context.Context, from *register) error {
	now, err := from.journal.table.clock.now(ctx)
	if err != nil {
		return err
	}
	return from.journal.read(ctx, from.start(now), func(cells []driver.Cell) error {
		all, err := membersOf(cells)
		if err != nil {
			return err
		}
		// The cells of a page lie in one partition.
		if err := g.journal.table.Set(ctx, g.journal.address(driver.TimeOf(cells[0].Field)), cells, g.ttl()); err != nil {
			return err
		}
		return g.setOwnCells(ctx, all)
	})
}
