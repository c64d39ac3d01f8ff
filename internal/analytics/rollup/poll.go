package rollup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/migration/feed"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// positionsAddress holds, for each table that is polled, the driver.Mark up to which its rows have been marked.
var positionsAddress = family.Rollups.Row("tables")

// poll is what the last Poll found.
type poll struct {
	// Began is zero before the first poll.
	Began time.Time `json:"began,omitzero"`
	// Tables names all that existed.
	Tables []string `json:"tables,omitempty"`
	// Unlogged names the servers whose log is unavailable.
	Unlogged []string `json:"unlogged,omitempty"`
	// Unfollowed says why, for each table that no log covers. Mutable names those of them that are not append-only.
	Unfollowed map[string]string `json:"unfollowed,omitempty"`
	Mutable    []string          `json:"mutable,omitempty"`
	// Uncopied names the tables that have changes, made after UncopiedSince, which Cassandra lacks while the rollups read it.
	Uncopied      []string  `json:"uncopied,omitempty"`
	UncopiedSince time.Time `json:"uncopied_since,omitzero"`
}

func loadPoll(ctx context.Context, table driver.Table) (*document.Document[poll], error) {
	return document.Load[poll](ctx, table, catalogAddress, "poll")
}

// polling is one call of Poll.
type polling struct {
	*Watcher
	state      phase.State
	table      driver.Table
	last, next poll
	logs       map[string]feed.Progress // by server
}

// Poll deals with all that the followers cannot mark. It marks the new rows of the tables that no log covers. It asks
// for a refresh if a log has a gap, or if such a table has changed and is not append-only.
func (w *Watcher) Poll(ctx context.Context) error {
	if w == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if wanted, err := w.isWanted(ctx); !wanted {
		return err
	}
	p := &polling{Watcher: w, table: w.Control.Table(), logs: map[string]feed.Progress{}}
	p.next = poll{Began: time.Now().UTC(), Unfollowed: map[string]string{}}
	stored, err := loadPoll(ctx, p.table)
	if err != nil {
		return err
	}
	p.last = stored.Value
	if p.state, err = w.Control.State(ctx); err != nil {
		return err
	}
	if err := p.run(ctx); err != nil {
		return err
	}
	_, err = stored.Swap(ctx, p.next) // of two processes either may win: both have dealt with all that came before they began
	return err
}

// run goes on with the other servers if one fails.
func (p *polling) run(ctx context.Context) error {
	tables, listErr := p.Tables.List(ctx)
	if listErr == nil { // before any refresh, which must spare what is purged
		if err := p.notePurges(ctx, tables); err != nil {
			return err
		}
	}
	failures := []error{listErr}
	for _, follower := range p.Followers() {
		failures = append(failures, p.checkLog(ctx, follower))
	}
	tables = slices.DeleteFunc(tables, func(table driver.ForeignTable) bool { return p.whyUnfollowed(table.Name()) == "" })
	for _, table := range tables {
		p.next.Unfollowed[table.Name()] = p.whyUnfollowed(table.Name())
		if !table.Traits().AppendOnly {
			p.next.Mutable = append(p.next.Mutable, table.Name())
		}
	}
	if !readsOnlyCopies(p.state, p.last.Began) {
		failures = append(failures, p.markNewRows(ctx, tables))
	}
	if err := errors.Join(failures...); err != nil {
		return err
	}
	return errors.Join(p.forgetFollowed(ctx), p.findUncopied(ctx))
}

func (p *polling) checkLog(ctx context.Context, follower feed.Follower) error {
	err := follower.Begin(ctx)
	progress, loadErr := follower.Progress(ctx)
	p.logs[follower.Server()] = progress
	if err != nil || loadErr != nil {
		return errors.Join(err, loadErr)
	}
	if progress.Unavailable != nil {
		p.next.Unlogged = append(p.next.Unlogged, follower.Server())
	}
	return p.refreshForGaps(ctx, follower, progress, p.last.Began)
}

func (p *polling) logOf(table string) (_ feed.Progress, has bool) {
	server, _, _ := strings.Cut(table, "/")
	progress, has := p.logs[server]
	return progress, has
}

// whyUnfollowed is empty for a table whose changes a log lists, even if its follower is behind.
func (p *polling) whyUnfollowed(table string) string {
	switch progress, has := p.logOf(table); {
	case !has:
		return "its server has the setting binlog: off"
	case progress.Unavailable != nil:
		return "`migrator status` says how to make the binary log available"
	default:
		return progress.Unfollowable[table]
	}
}

// notePurges records which rows the tables may have lost by housekeeping.
func (p *polling) notePurges(ctx context.Context, tables []driver.ForeignTable) error {
	for _, table := range tables {
		p.next.Tables = append(p.next.Tables, table.Name())
	}
	slices.Sort(p.next.Tables)
	return updateCatalog(ctx, p.table, func(c *catalog) error {
		changed := c.followPurgeSettings(tables, time.Now())
		for _, name := range p.last.Tables {
			if _, exists := slices.BinarySearch(p.next.Tables, name); exists {
				continue
			}
			changed = true
			c.noteDropped(time.Now())
			if p.last.Unfollowed[name] != "" && !readsOnlyCopies(p.state, p.last.Began) {
				c.Refresh.request(p.last.Began, "the table "+name+" was dropped")
			}
		}
		if !changed {
			return document.ErrUnchanged
		}
		return nil
	})
}

// markNewRows takes a table that has no position from its first row, unless the rollups have counted nothing yet.
func (p *polling) markNewRows(ctx context.Context, tables []driver.ForeignTable) error {
	if len(tables) == 0 {
		return nil
	}
	if p.feed == nil {
		p.feed = feed.New(&job.Scanner{}, 1)
	}
	clear(p.feed.Position)
	hasCounted, err := hasCounted(ctx, p.table)
	if err != nil {
		return err
	}
	stored := map[string]*document.Document[driver.Mark]{}
	for _, table := range tables {
		d, err := document.Load[driver.Mark](ctx, p.table, positionsAddress, table.Name())
		if err != nil {
			return err
		}
		stored[table.Name()] = d
		if d.Exists() || hasCounted {
			p.feed.Position[table.Name()] = d.Value
		}
	}
	caughtUp, err := p.feed.Read(ctx, tables, p.markChanges)
	for _, name := range caughtUp {
		d, next := stored[name], p.feed.Position[name]
		if d.Exists() && slices.Equal(next, d.Value) {
			continue
		}
		if (d.Exists() || hasCounted) && slices.Contains(p.next.Mutable, name) {
			if err := p.refreshForChange(ctx, name); err != nil {
				return err
			}
		}
		_, swapErr := d.Swap(ctx, next) // of two processes either may win: both have marked all that lies before their positions
		err = errors.Join(err, swapErr)
	}
	return err
}

func (p *polling) markChanges(ctx context.Context, changes feed.Changes) error {
	if changes.Unlisted != nil {
		return RequestRefresh(ctx, p.table, "the table "+changes.Table+" has changed, and its new rows cannot be listed")
	}
	rows := make([]*driver.Row, len(changes.Rows))
	for i, entry := range changes.Rows {
		rows[i] = entry.Row
	}
	return p.mark(ctx, p.state, rows)
}

func (p *polling) refreshForChange(ctx context.Context, table string) error {
	since := cmp.Or(p.last.Began, p.next.Began)
	if progress, _ := p.logOf(table); p.last.Unfollowed[table] == "" { // its follower may have been behind when it stopped
		since = earlier(since, progress.CaughtUp)
	}
	why := fmt.Sprintf("the table %s has changed, and its updates and deletes cannot be seen (%s; or set append_only if it has none)", table, p.next.Unfollowed[table])
	return refreshForUnseen(ctx, p.table, since, why)
}

// forgetFollowed removes the positions of the tables that a log has taken over, since their tails would grow without bound.
func (p *polling) forgetFollowed(ctx context.Context) error {
	names := slices.DeleteFunc(slices.Collect(maps.Keys(p.last.Unfollowed)), func(name string) bool { return p.next.Unfollowed[name] != "" })
	return removeFields(ctx, p.table, positionsAddress, names)
}

// findUncopied asks for a refresh on the way back to MySQL, if the rollups have counted outdated copies until then.
func (p *polling) findUncopied(ctx context.Context) error {
	if p.state.Authority() != composite.New {
		if len(p.last.Uncopied) == 0 {
			return nil
		}
		return refreshForUnseen(ctx, p.table, p.last.UncopiedSince, "Cassandra lacked changes to "+phase.ListTables(p.last.Uncopied))
	}
	coverage, err := p.Coverage(ctx, p.state)
	for _, table := range coverage {
		if table.State == reconcile.Uncovered || table.State == reconcile.CatchingUp {
			p.next.Uncopied = append(p.next.Uncopied, table.Table)
			p.next.UncopiedSince = cmp.Or(p.last.UncopiedSince, p.last.Began, p.state.Since)
		}
	}
	return err
}
