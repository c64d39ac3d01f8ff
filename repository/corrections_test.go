package repository_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/corrections"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/driver"
	"github.com/crossfade/crossfade/repository/repotest"
)

// metered counts the rows and cells that are read. Its reads can fail while its writes work, as with one MySQL server down.
type metered struct {
	driver.ReadWriter
	driver.Table
	rows, cells atomic.Int64
	unreadable  *repotest.Faulty
	badUser     string
	beforePut   func()
}

func openMetered(t *testing.T) *metered {
	store, _ := open(t)
	return &metered{ReadWriter: store.Backend, Table: store.Table(), unreadable: store}
}

// process returns the repository of a process that has just started.
func (m *metered) process() *repository.Repository { return repository.New(m, m, repotest.Schema) }

func (m *metered) Put(ctx context.Context, batch driver.Batch) error {
	if hook := m.beforePut; hook != nil {
		m.beforePut = nil
		hook()
	}
	return m.ReadWriter.Put(ctx, batch)
}

func (m *metered) Read(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	if partition.Value == m.badUser {
		return driver.Slice{}, repotest.ErrInjected
	}
	slice, err := m.unreadable.Read(ctx, partition, r)
	m.rows.Add(int64(len(slice.Rows)))
	return slice, err
}

func (m *metered) Slice(ctx context.Context, at driver.Address, after string, limit int) ([]driver.Cell, error) {
	cells, err := m.Table.Slice(ctx, at, after, limit)
	m.cells.Add(int64(len(cells)))
	return cells, err
}

func (m *metered) expectReads(t *testing.T, what string, least, most int64, work func()) {
	t.Helper()
	before := m.rows.Load()
	work()
	if read := m.rows.Load() - before; read < least || read > most {
		t.Errorf("%s read %d rows, want %d to %d", what, read, least, most)
	}
}

func (m *metered) maintain(t *testing.T, report func(error)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	go m.process().Maintain(ctx, report)
	stop = func() { cancel(); synctest.Wait() }
	t.Cleanup(stop)
	synctest.Wait()
	return stop
}

func history(user string, count int) []events.Event {
	list := make([]events.Event, count)
	for i := range list {
		list[i] = repotest.Event(user, fmt.Sprint(i), time.Duration(i)*time.Second, `{}`)
	}
	return list
}

func retract(event events.Event) events.Event {
	event.Version, event.Retracted, event.Attributes = event.Version+1, true, events.Attributes{}
	return event
}

func later(event events.Event, by time.Duration) events.Event {
	event.Time = event.Time.Add(by)
	return event
}

func TestAResendStaysHiddenForTheHorizon(t *testing.T) {
	for _, others := range []int{0, 300} { // asked for by itself, and through the journal
		synctest.Test(t, func(t *testing.T) {
			m := openMetered(t)
			write(t, m.process(), first, retract(first))
			time.Sleep(family.Corrected.TTL - time.Minute)
			write(t, m.process(), append(history("other", others), later(first, time.Hour))...)
			expect(t, m.process(), "", "u")
			expect(t, m.process(), "click", "old")
		})
	}
}

func TestACorrectionThatOvertakesItsFirstVersionHidesIt(t *testing.T) {
	m := openMetered(t)
	slow := m.process()
	write(t, slow, history("other", 300)...)
	m.beforePut = func() { write(t, m.process(), second) }
	write(t, slow, first)
	expect(t, slow, "", "u", second)
	expect(t, slow, "click", "old")
}

func TestAnUpdatedOldRowStaysHidden(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := openMetered(t)
		put := func(event events.Event) {
			must(t, m.Put(t.Context(), repotest.Schema.Batch([]driver.Row{driver.NewForeignRow(&event)})))
		}
		reader, neighbour := m.process(), repotest.Event("u", "neighbour", 0, `{"click":"updated"}`)
		put(first)
		put(neighbour)
		expect(t, reader, "", "u", first, neighbour)
		write(t, m.process(), retract(first))
		time.Sleep(10 * family.Corrected.TTL)
		for hours := range 3 {
			put(repotest.Event("u", "e", time.Duration(1+hours)*time.Hour, `{"click":"updated"}`))
		}
		for _, repo := range []*repository.Repository{reader, m.process()} {
			expect(t, repo, "", "u", neighbour)
			if got := repotest.Pages(t, repo, "click", "updated", repository.Query{Limit: 1}); len(got) != 1 || got[0] != neighbour {
				t.Errorf("the lookup shows %v", got)
			}
		}
	})
}

func TestACorrectionIsAcknowledgedWhileTheStoreCannotBeRead(t *testing.T) {
	for _, fault := range []repotest.Fault{repotest.Down, repotest.Hung} {
		synctest.Test(t, func(t *testing.T) {
			m := openMetered(t)
			writer := m.process()
			write(t, writer, first)
			m.unreadable.Set(fault)
			start := time.Now()
			for range 5 {
				write(t, writer, second)
			}
			if waited := time.Since(start); waited > 3*time.Second {
				t.Errorf("five writes waited for %s", waited)
			}

			// The writer is gone, and so is the first process that took up its work.
			var reported atomic.Bool
			kill := m.maintain(t, func(error) { reported.Store(true) })
			time.Sleep(time.Minute)
			kill()
			time.Sleep(3 * time.Hour)
			m.unreadable.Set(repotest.Healthy)
			expect(t, writer, "click", "old", first)
			m.maintain(t, func(err error) { t.Error(err) })
			expect(t, writer, "click", "old")
			if !reported.Load() {
				t.Error("the outage was not reported")
			}
		})
	}
}

func TestOneUnreadableUserHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := openMetered(t)
		bad, writer := repotest.Event("bad", "e", 0, `{"click":"bad"}`), m.process()
		write(t, writer, bad, first)
		m.unreadable.Set(repotest.Down)
		write(t, writer, retract(bad), second)
		m.unreadable.Set(repotest.Healthy)
		m.badUser = "bad"
		if err := writer.Sweep(t.Context()); !errors.Is(err, repotest.ErrInjected) {
			t.Errorf("the failure was not reported: %v", err)
		}
		expect(t, writer, "click", "old")
		time.Sleep(time.Hour)
		m.badUser = ""
		must(t, m.process().Sweep(t.Context()))
		expect(t, writer, "click", "bad")
	})
}

func TestTheCostOfACorrectionDoesNotGrowWithTheHistory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const rows = 6000
		m := openMetered(t)
		repo, list := m.process(), history("u", rows)
		for i := range 200 {
			list[i].Attributes = first.Attributes
		}
		reused := later(list[0], 1000*time.Second)
		write(t, repo, append(list, reused)...)
		m.expectReads(t, "a command with one correction", 1, 510, func() {
			write(t, repo, retract(list[0]))
			must(t, repo.Sweep(t.Context()))
		})
		if got := repotest.Pages(t, repo, "click", "old", repository.Query{}); len(got) != 200 || got[199] != list[1] {
			t.Fatalf("the lookup has %d events", len(got))
		}
		for _, event := range list[1:20] {
			m.expectReads(t, "a correction at another time", 1, 510, func() { write(t, repo, later(retract(event), time.Hour*24)) })
		}
		var rest []events.Event
		for _, event := range list[20:200] {
			rest = append(rest, later(retract(event), -time.Hour))
		}
		write(t, repo, rest...)
		m.expectReads(t, "the scan for 199 corrections", rows, rows+210, func() { must(t, repo.Sweep(t.Context())) })
		expect(t, repo, "click", "old", reused)

		m.expectReads(t, "three trackers, for the reused id", rows, rows+500, func() {
			for range 3 {
				m.maintain(t, func(err error) { t.Error(err) })
			}
			time.Sleep(2 * time.Minute)
		})
		expect(t, repo, "click", "old")
	})
}

func TestCorrectionsWithoutFirstVersionsLeaveNoWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := openMetered(t)
		importer, list := m.process(), append(history("long", 2000), history("short", 10)...)
		for i := range list {
			list[i].Version = 2
		}
		write(t, importer, list...)
		must(t, importer.Sweep(t.Context()))
		m.cells.Store(0)
		m.expectReads(t, "a one-row import", 0, 0, func() {
			short := m.process()
			write(t, short, first)
			must(t, short.Sweep(t.Context()))
		})
		if cells := m.cells.Load(); cells != 0 {
			t.Errorf("a one-row import read %d notes", cells)
		}
		m.expectReads(t, "a tracker", 0, 0, func() {
			m.maintain(t, func(err error) { t.Error(err) })
			time.Sleep(2 * time.Minute)
		})
	})
}

func oldNote(event events.Event) driver.Cell {
	made := binary.BigEndian.AppendUint64(nil, uint64(time.Now().Add(-time.Hour).UnixMicro()))
	return driver.Cell{Field: string(made) + event.UserID + "\xff" + event.ID, Value: binary.BigEndian.AppendUint64([]byte{1}, uint64(event.Version))}
}

func TestTheNotesOfTheFirstReleaseAreHonoured(t *testing.T) {
	m := openMetered(t)
	must(t, m.Put(t.Context(), repotest.Batch(first, second)))
	damaged := driver.Cell{Field: "\x00", Value: []byte{1}}
	must(t, m.Set(t.Context(), family.FormatOneNotes.Row(""), []driver.Cell{damaged, oldNote(second)}, 0))
	if err := m.process().Sweep(t.Context()); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("the damage was not reported: %v", err)
	}
	write(t, m.process(), later(first, time.Hour))
	expect(t, m.process(), "", "u", second)
	must(t, m.process().Sweep(t.Context()))
	if left, err := m.Slice(t.Context(), family.FormatOneNotes.Row(""), "", 1); err != nil || len(left) > 0 {
		t.Errorf("notes %q are left: %v", left, err)
	}
}

func TestNotesThatMoveKeepTheirWorkAndStillExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, next := openMetered(t), openMetered(t)
		write(t, m.process(), first)
		m.unreadable.Set(repotest.Down)
		write(t, m.process(), second)
		m.unreadable.Set(repotest.Healthy)
		must(t, corrections.NewNotes(next).TakeOver(t.Context(), corrections.NewNotes(m)))

		moved := func() *repository.Repository { return repository.New(m, next, repotest.Schema) }
		must(t, moved().Sweep(t.Context()))
		write(t, moved(), later(first, time.Hour))
		expect(t, moved(), "", "u", second)

		time.Sleep(family.Corrected.TTL + 25*time.Hour)
		write(t, moved(), later(first, 2*time.Hour))
		expect(t, moved(), "", "u", later(first, 2*time.Hour), second) // until the verifier finds it
	})
}

func TestWritersOnBothSidesOfAMoveSeeTheCorrectionsOfThoseBetween(t *testing.T) {
	for _, movedFirst := range []bool{false, true} {
		m, next := openMetered(t), openMetered(t)
		shared := corrections.Moving(m, next, func() corrections.Placement { return corrections.Placement{Shared: true} })
		between := repository.NewWithNotes(m, shared, repotest.Schema)
		corrector, resender := between, repository.New(m, next, repotest.Schema)
		if movedFirst {
			corrector, resender = resender, corrector
		}
		write(t, corrector, first, second)
		write(t, resender, later(first, time.Hour))
		write(t, between, later(first, 2*time.Hour))
		expect(t, between, "", "u", second)
	}
}

// silentOnce is a table whose first read gets no answer until a driver's timeout.
type silentOnce struct {
	driver.Table
	asked atomic.Bool
}

func (s *silentOnce) Slice(ctx context.Context, at driver.Address, after string, limit int) ([]driver.Cell, error) {
	if s.asked.Swap(true) {
		return s.Table.Slice(ctx, at, after, limit)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	<-ctx.Done()
	return nil, ctx.Err()
}

func TestAHalfOpenConnectionToTheNotesHoldsUpAWriteOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, start := openMetered(t), time.Now()
		write(t, repository.New(m, &silentOnce{Table: m}, repotest.Schema), history("u", 300)...)
		if took := time.Since(start); took == 0 || took > 5*time.Second {
			t.Errorf("the write took %s", took)
		}
	})
}

func TestAnAlteredRowIsNeverServed(t *testing.T) {
	for name, alter := range map[string]func(*driver.Row){
		"attributes": func(row *driver.Row) { row.Attributes = second.Attributes },
		"retracted":  func(row *driver.Row) { row.Retracted = true },
	} {
		store, repo := open(t)
		batch := repotest.Batch(first)
		alter(batch.Entries[0].Row)
		must(t, store.Put(t.Context(), batch))
		if page, err := repo.History(t.Context(), "u", repository.Query{}); err == nil || !strings.Contains(err.Error(), "damaged") {
			t.Errorf("%s: %+v, %v", name, page, err)
		}
	}
}

// stalling is a table whose first write takes a while to land.
type stalling struct {
	driver.Table
	stalled atomic.Bool
}

func (s *stalling) Set(ctx context.Context, at driver.Address, cells []driver.Cell, ttl time.Duration) error {
	if !s.stalled.Swap(true) {
		time.Sleep(30 * time.Second)
	}
	return s.Table.Set(ctx, at, cells, ttl)
}

func TestACorrectionWhoseNoteLandsLateReachesOtherTrackers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := openMetered(t)
		other := m.process()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go other.Maintain(ctx, func(err error) { t.Error(err) })
		write(t, repository.New(m, &stalling{Table: m}, repotest.Schema), retract(first))
		write(t, other, later(first, time.Hour))
		expect(t, other, "", "u")
	})
}

// halfDown is a store on two servers, of which the one that was asked first is down.
type halfDown struct {
	*metered
	lost string
}

func (h *halfDown) Read(ctx context.Context, partition driver.Partition, r driver.Range) (driver.Slice, error) {
	if h.lost == "" {
		h.lost = partition.Value
	}
	if partition.Value == h.lost {
		return driver.Slice{}, repotest.ErrInjected
	}
	return h.metered.Read(ctx, partition, r)
}

func TestOneServerThatIsDownHoldsUpNoOtherServersUsers(t *testing.T) {
	m := openMetered(t)
	m.unreadable.Set(repotest.Down)
	write(t, m.process(), first, second)
	m.unreadable.Set(repotest.Healthy)
	sweeper := repository.New(&halfDown{metered: m}, m, repotest.Schema)
	if err := sweeper.Sweep(t.Context()); !errors.Is(err, repotest.ErrInjected) {
		t.Fatalf("got %v", err)
	}
	must(t, sweeper.Sweep(t.Context()))
	expect(t, m.process(), "click", "old")
}
