//go:build linux

package rig

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/testenv"
)

const (
	day = 24 * time.Hour
	// purgedAfter is a day away from every order's age, so that no delete is in doubt.
	purgedAfter = 10 * day
	orderType   = "order"
	buyers      = 12
	// The shop's campaigns are not the traffic's.
	firstShopCampaign, shopCampaigns = 100, 5
	orderColumns                     = "id, buyer, at, click_id, campaign_id, cost"
)

// Shop is an application from before Crossfade, which keeps orders in a table for each month on each server.
// It records what it commits in a ledger of its own, and never reads its tables.
type Shop struct {
	t        testing.TB
	branches []*branch
	purging  atomic.Bool
	changes  atomic.Int64
	stop     func()

	mu     sync.Mutex // guards the ledger
	orders []*order
	lists  map[List]bool // all that any order was ever in
	// standings says which buyers are erased.
	standings map[string]standing
}

// branch is the shop's part on one server. It runs one statement at a time.
type branch struct {
	*Shop
	server string
	db     *sql.DB

	busy   sync.Mutex // guards the rest
	random *rand.Rand
	months []*month // oldest first
	live   []*order
	lastID int
	// lastBuyer is that of the order which changed last.
	lastBuyer string
	resting   []string
}

type month struct {
	number int
	region string // the default of the column that Alter has added
}

func (m *month) table() string { return fmt.Sprintf("orders_%04d", m.number) }

// NewShop makes two months with so many orders each on the config's servers, and maps them. It changes nothing yet.
func NewShop(t testing.TB, config *Config, seed uint64, orders int) *Shop {
	t.Helper()
	s := &Shop{t: t, lists: map[List]bool{}, standings: map[string]standing{}, stop: func() {}}
	config.MySQL.Tables = append(config.MySQL.Tables, Table{Name: "orders_*", UserID: "buyer", Time: "at", TypeValue: orderType, PurgedAfter: "10d"})
	config.MySQL.Ignore = append(config.MySQL.Ignore, "archive_*")
	for i, server := range config.MySQL.Servers {
		b := &branch{Shop: s, server: server.Name, db: openCreating(t, server.DSN), random: rand.New(rand.NewPCG(seed, uint64(i)))}
		s.branches = append(s.branches, b)
		for range 2 {
			b.startMonth()
			for left := orders; left > 0; left -= 500 {
				b.insert(min(left, 500), b.anyTime)
			}
		}
	}
	t.Cleanup(func() { s.stop() })
	return s
}

// openCreating opens a database, which it creates if need be.
func openCreating(t testing.TB, dsn string) *sql.DB {
	t.Helper()
	config, err := mysql.ParseDSN(dsn)
	must(t, err)
	config.MultiStatements, config.InterpolateParams, config.Logger = true, true, new(mysql.NopLogger)
	open := func(database string) *sql.DB {
		config.DBName = database
		db, err := sql.Open("mysql", config.FormatDSN())
		must(t, err)
		t.Cleanup(func() { db.Close() })
		return db
	}
	database := config.DBName
	_, err = open("").ExecContext(t.Context(), "CREATE DATABASE IF NOT EXISTS "+database)
	must(t, err)
	return open(database)
}

// Start has each server's orders change that often, until Stop.
func (s *Shop) Start(every time.Duration) {
	var tasks []periodic.Task
	for _, b := range s.branches {
		tasks = append(tasks, periodic.Task{Interval: every, Do: func(context.Context) error { b.do((*branch).change); return nil }})
	}
	s.stop = sync.OnceFunc(periodic.Start(s.t.Context(), tasks...))
}

// Stop returns once the last change has committed.
func (s *Shop) Stop() { s.stop() }

// Changes counts the statements that have committed.
func (s *Shop) Changes() int { return int(s.changes.Load()) }

// Flow waits for so many more changes.
func (s *Shop) Flow(changes int) {
	s.t.Helper()
	goal := s.Changes() + changes
	testenv.Await(s.t, "the shop to make changes", func() bool { return s.Changes() >= goal })
}

// Purge turns the purging of old orders on or off. It starts off, as nothing can keep a row that goes before it is followed.
func (s *Shop) Purge(on bool) {
	s.purging.Store(on)
	s.each(func(*branch) {}) // for a purge that is under way
}

// Change makes so many random changes on each server.
func (s *Shop) Change(count int) {
	for range count {
		s.each((*branch).change)
	}
}

// ChangeUnlogged inserts, refunds or deletes one young order on the last server, behind the binary log's back.
// It returns the order's buyer.
func (s *Shop) ChangeUnlogged() (buyer string) {
	s.branches[len(s.branches)-1].do(func(b *branch) {
		b.db.SetMaxOpenConns(1)
		b.exec("SET sql_log_bin = 0")
		defer b.exec("SET sql_log_bin = 1")
		switch b.random.IntN(3) {
		case 0:
			b.insert(1, time.Now)
		case 1:
			b.update(func(o *order) bool { return o.isYoung() && o.isPaid() }, refund)
		default:
			b.remove(deleted, b.pick((*order).isYoung))
		}
		buyer = b.lastBuyer
	})
	return buyer
}

// Rest leaves these buyers' orders alone, until resume is called.
func (s *Shop) Rest(buyers ...string) (resume func()) {
	s.each(func(b *branch) { b.resting = buyers })
	return func() { s.Rest() }
}

// Refund refunds one order on the last server.
func (s *Shop) Refund() {
	s.branches[len(s.branches)-1].do(func(b *branch) { b.update((*order).isPaid, refund) })
}

// StartMonth creates the next table, which gets the new orders.
func (s *Shop) StartMonth() { s.each((*branch).startMonth) }

// ArchiveMonth renames the oldest table away.
func (s *Shop) ArchiveMonth() {
	s.each(func(b *branch) {
		oldest := b.months[0]
		b.exec(fmt.Sprintf("RENAME TABLE %s TO archive_%04d", oldest.table(), oldest.number))
		b.months = b.months[1:]
		b.retire(history, func(o *order) bool { return o.month == oldest })
	})
}

// Alter adds a column to the newest table, which changes all of its events.
func (s *Shop) Alter() {
	s.each(func(b *branch) {
		newest := b.months[len(b.months)-1]
		b.exec("ALTER TABLE " + newest.table() + " ADD region VARCHAR(8) DEFAULT 'north'")
		newest.region = "north"
		for _, o := range b.live {
			if o.month == newest {
				altered := o.Event
				altered.Attributes.Region = newest.region
				b.record(o, altered)
			}
		}
	})
}

func (s *Shop) each(work func(*branch)) {
	for _, b := range s.branches {
		b.do(work)
	}
}

func (b *branch) do(work func(*branch)) {
	b.busy.Lock()
	defer b.busy.Unlock()
	work(b)
}

// exec repeats a statement until it has committed. So each must be safe to repeat after an answer was lost.
func (b *branch) exec(statement string, args ...any) {
	const errTableExists, errColumnExists = 1050, 1060
	ctx, cancel := context.WithTimeout(b.t.Context(), testenv.Timeout)
	defer cancel()
	for repeated := false; ; repeated = true {
		_, err := b.db.ExecContext(ctx, statement, args...)
		wasDone := errors.Is(err, &mysql.MySQLError{Number: errTableExists}) || errors.Is(err, &mysql.MySQLError{Number: errColumnExists})
		if err == nil || (repeated && wasDone) {
			b.changes.Add(1)
			return
		}
		if periodic.Sleep(ctx, tick) != nil {
			if b.t.Context().Err() == nil {
				b.t.Errorf("the shop on %s gave up on %.80s: %v", b.server, statement, err)
			}
			return
		}
	}
}

func (b *branch) startMonth() {
	next := &month{number: 1}
	if len(b.months) > 0 {
		next.number += b.months[len(b.months)-1].number
	}
	b.exec("CREATE TABLE " + next.table() + ` (id BIGINT AUTO_INCREMENT PRIMARY KEY, buyer VARCHAR(32), at DATETIME(6), click_id VARCHAR(32),
		campaign_id INT, cost DECIMAL(8,2), KEY (buyer, at), KEY (click_id, at), KEY (campaign_id, at))`)
	b.months = append(b.months, next)
}

// retire takes the matching orders out of the live ones.
func (b *branch) retire(to fate, matches func(*order) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.live = slices.DeleteFunc(b.live, func(o *order) bool {
		if matches(o) {
			o.fate = to
		}
		return o.fate != live
	})
}

func placeholders(each string, count int) string { return strings.Repeat(", "+each, count)[2:] }
