//go:build linux

package bench

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"iter"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gocql/gocql"
	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/testenv"
)

var (
	updatesOnly = flag.Bool("updates-only", false, "in BenchmarkFollow, every change updates a cost")
	changeRate  = flag.Int("change-rate", 2000, "the changes a second of the running application in BenchmarkFollow")
)

const (
	connections = 4
	// The changes in a transaction: the running application makes small ones, and a backlog is made in larger ones.
	liveTransaction, backlogTransaction = 10, 100
)

// application keeps changing a table of clicks.
type application struct {
	b       testing.TB
	dsn     string
	db      *sql.DB
	lastID  atomic.Int64
	writers [connections]*writer
}

// writer changes only its own rows, so that no transaction waits for another.
type writer struct {
	app    *application
	random *rand.Rand
	ids    []int64
	next   func() (click, bool)
}

// newApplication makes a table whose rows are spread over the last day.
func newApplication(b testing.TB, rows int) *application {
	a := &application{b: b, dsn: testenv.MySQL(b)[0]}
	newOldTable(b, a.dsn, retimed(rows, 24*time.Hour, func(*click) {}))
	a.db = openMySQL(b, a.dsn)
	a.db.SetMaxIdleConns(4 * connections)
	a.lastID.Store(int64(rows))
	for n := range a.writers {
		next, stop := iter.Pull(func(yield func(click) bool) {
			for seed := uint64(n+1) << 32; ; seed++ {
				for c := range clicks(rows, seed) {
					if !yield(c) {
						return
					}
				}
			}
		})
		b.Cleanup(stop)
		w := &writer{app: a, random: rand.New(rand.NewPCG(uint64(n), 17)), next: next}
		for id := n + 1; id <= rows; id += connections {
			w.ids = append(w.ids, int64(id))
		}
		a.writers[n] = w
	}
	return a
}

const insertClicks = "INSERT INTO clicks (id, visitor, created_at, click_id, campaign_id, device, cost, keyword, url, country) VALUES "

// newRow gives a click the next id and the present time.
func (a *application) newRow(c click) (id int64, values string) {
	id, c.time = a.lastID.Add(1), time.Now().UTC()
	return id, fmt.Sprintf("(%d,%s)", id, c.sqlValues())
}

// transact commits changes to as many different rows, with one statement for each kind of change.
// Of 100 changes 50 are inserts, 40 update a cost, 5 update the user or a lookup value, and 5 are deletes.
func (w *writer) transact(ctx context.Context, changes int) error {
	const insert, updateCost, updateUser, updateClick, updateCampaign, remove = 0, 1, 2, 3, 4, 5
	var items [remove + 1][]string
	var kept []int64
	for range changes {
		kind := updateCost
		switch draw := w.random.IntN(100); {
		case *updatesOnly:
		case draw < 50:
			kind = insert
		case draw < 55:
			kind = updateUser + w.random.IntN(3)
		case draw < 60:
			kind = remove
		}
		if kind == insert {
			c, _ := w.next()
			id, values := w.app.newRow(c)
			items[kind], kept = append(items[kind], values), append(kept, id)
			continue
		}
		at, last := w.random.IntN(len(w.ids)), len(w.ids)-1
		id := w.ids[at]
		w.ids[at], w.ids = w.ids[last], w.ids[:last]
		items[kind] = append(items[kind], strconv.FormatInt(id, 10))
		if kind != remove {
			kept = append(kept, id)
		}
	}
	w.ids = append(w.ids, kept...)

	tx, err := w.app.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	for kind, format := range [...]string{
		insert:         insertClicks + "%s",
		updateCost:     "UPDATE clicks FORCE INDEX (PRIMARY) SET cost = cost + 0.01 WHERE id IN (%s)",
		updateUser:     "UPDATE clicks FORCE INDEX (PRIMARY) SET visitor = CONCAT('u', LEFT(SHA2(visitor, 256), 16)) WHERE id IN (%s)",
		updateClick:    "UPDATE clicks FORCE INDEX (PRIMARY) SET click_id = LEFT(SHA2(click_id, 256), 24) WHERE id IN (%s)",
		updateCampaign: "UPDATE clicks FORCE INDEX (PRIMARY) SET campaign_id = MOD(campaign_id + 1, 1000) WHERE id IN (%s)",
		remove:         "DELETE FROM clicks WHERE id IN (%s)",
	} {
		if len(items[kind]) == 0 {
			continue
		}
		result, err := tx.ExecContext(ctx, fmt.Sprintf(format, strings.Join(items[kind], ",")))
		if err != nil {
			return err
		}
		if changed, _ := result.RowsAffected(); changed != int64(len(items[kind])) {
			return fmt.Errorf("%q changed %d rows, want %d", format, changed, len(items[kind]))
		}
	}
	return tx.Commit()
}

// change makes changes as fast as it can, and returns a marker that follows them in the log.
func (a *application) change(count int) (marker string) {
	var left atomic.Int64
	left.Store(int64(count))
	var group errgroup.Group
	for _, w := range a.writers {
		group.Go(func() error {
			for {
				changes := min(backlogTransaction, int(left.Add(-backlogTransaction))+backlogTransaction)
				if changes <= 0 {
					return nil
				}
				if err := w.transact(a.b.Context(), changes); err != nil {
					return err
				}
			}
		})
	}
	must(a.b, group.Wait())
	return a.mark()
}

// run makes changes at the usual rate until stop is called, which returns the rate that it reached.
func (a *application) run() (stop func() float64) {
	var begun, made atomic.Int64
	var stopped atomic.Bool
	var group errgroup.Group
	start := time.Now()
	for _, w := range a.writers {
		group.Go(func() error {
			for !stopped.Load() {
				time.Sleep(time.Until(start.Add(time.Duration(begun.Add(liveTransaction)) * time.Second / time.Duration(*changeRate))))
				if err := w.transact(context.Background(), liveTransaction); err != nil {
					return err
				}
				made.Add(liveTransaction)
			}
			return nil
		})
	}
	stop = func() float64 {
		stopped.Store(true)
		if err := group.Wait(); err != nil {
			a.b.Errorf("the application failed: %v", err)
		}
		return float64(made.Load()) / time.Since(start).Seconds()
	}
	a.b.Cleanup(func() { stop() })
	return stop
}

// mark inserts the only row of a new user, and returns that user.
func (a *application) mark() (marker string) {
	marker = "marker-" + testenv.Name()
	_, values := a.newRow(click{user: marker, clickID: marker})
	execute(a.b, a.db, insertClicks+values)
	return marker
}

// appliedThrough returns a test of whether a follower has applied all changes up to a marker to its table of histories.
// A follower writes a batch in any order, so the marker may show early. A second marker, made only then, is in a later batch.
func (a *application) appliedThrough(marker string, cql *gocql.Session, histories, key string) func() bool {
	second := false
	return func() bool {
		var rows int
		must(a.b, cql.Query("SELECT count(*) FROM "+histories+" WHERE "+key+" = ?", marker).Scan(&rows))
		if rows > 0 && !second {
			marker, second = a.mark(), true
			return false
		}
		return rows > 0
	}
}

func (a *application) rows() (count int) {
	must(a.b, a.db.QueryRowContext(a.b.Context(), "SELECT COUNT(*) FROM clicks").Scan(&count))
	return count
}
