package rollup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// upkeep starts and ends the builds that are needed when events have come or gone without marks.
func (w *Worker) upkeep(ctx context.Context, alone bool) error {
	table := w.table()
	var pods []phase.Pod
	if state := w.site.State(); state.Authority() == composite.New {
		pods = state.Pods
	}
	return updateCatalog(ctx, table, func(c *catalog) error {
		if c.Moving && w.tables.MySQL == nil {
			return c.giveUpSilentMove(ctx, table)
		}
		if c.Moving || len(c.active()) == 0 {
			return document.ErrUnchanged
		}
		refreshBefore, podsBefore := c.Refresh, c.Pods
		recounted := c.endRecounts()
		returning := c.followPods(pods)
		c.advanceRefresh(time.Now().UTC(), !returning, alone)
		if !recounted && c.Refresh == refreshBefore && maps.EqualFunc(c.Pods, podsBefore, time.Time.Equal) {
			return document.ErrUnchanged
		}
		return nil
	})
}

// endRecounts clears Recount of the rollups that are built, and reports whether there were any.
func (c *catalog) endRecounts() (ended bool) {
	for i, r := range c.Rollups {
		if r.Recount && c.built(r) {
			c.Rollups[i].Recount = false
			ended = true
		}
	}
	return ended
}

// refresh is a build of every rollup, needed after events came or went without a mark. The rollups answer meanwhile.
type refresh struct {
	// Due is the time since which a refresh is needed. When that begins, Due moves to Stale. Both hold the freshness back.
	Due   time.Time `json:"due,omitzero"`
	Stale time.Time `json:"stale,omitzero"`
	Why   string    `json:"why,omitempty"`
	Began time.Time `json:"began,omitzero"`
	// Recent is set if the cause may concern new events too, so that it holds back all of the freshness.
	Recent bool `json:"recent,omitempty"`
	// NotBefore spaces refreshes out, so that a cause which recurs does not load the store all the time.
	NotBefore time.Time `json:"not_before,omitzero"`
}

func (r *refresh) request(since time.Time, why string) {
	r.Due = earlier(r.Due, since.UTC())
	r.Why = why
}

func (r *refresh) since() time.Time { return earlier(r.Due, r.Stale) }

// RequestRefresh tells the rollups that events have changed, and that it is not known which.
func RequestRefresh(ctx context.Context, table driver.Table, why string) error {
	return updateCatalog(ctx, table, func(c *catalog) error {
		if !c.Refresh.Due.IsZero() {
			return document.ErrUnchanged
		}
		c.Refresh.request(time.Now(), why)
		return nil
	})
}

// refreshForUnseen is RequestRefresh for rows of any age, which may have changed at any time since the given one.
func refreshForUnseen(ctx context.Context, table driver.Table, since time.Time, why string) error {
	return updateCatalog(ctx, table, func(c *catalog) error {
		before := c.Refresh
		c.Refresh.request(since, why)
		c.Refresh.Recent = true
		if c.Refresh == before {
			return document.ErrUnchanged
		}
		return nil
	})
}

// followPods asks for a refresh when a pod comes back or is dropped. The workers have counted without the rows that only
// it had, and Cassandra's hints deliver those without marks. It reports whether a pod is still on its way back.
func (c *catalog) followPods(pods []phase.Pod) (returning bool) {
	if len(pods) == 0 {
		return false
	}
	known := map[string]time.Time{}
	for _, pod := range pods {
		served, has := c.Pods[pod.Name]
		switch {
		case pod.Stage == phase.Serving && (!has || pod.Since.After(served)):
			known[pod.Name] = pod.Since
			if c.Pods != nil { // the first time, the pods are only recorded
				c.Refresh.request(pod.Since, "pod "+pod.Name+" has come back")
			}
		case has:
			known[pod.Name] = served
		}
		if pod.Stage == phase.CatchingUp && has {
			c.Refresh.request(pod.Since, "pod "+pod.Name+" is coming back")
			returning = true
		}
	}
	for name := range c.Pods {
		if _, stays := known[name]; !stays {
			c.Refresh.request(time.Now(), "pod "+name+" was dropped")
		}
	}
	c.Pods = known
	return returning
}

func (c *catalog) advanceRefresh(now time.Time, mayBegin, atOnce bool) {
	r := &c.Refresh
	if !r.Stale.IsZero() && !slices.ContainsFunc(c.active(), func(r rollup) bool { return !c.built(r) }) {
		r.Stale = time.Time{}
		r.Recent = r.Recent && !r.Due.IsZero()
		r.NotBefore = now.Add(min(restRatio*now.Sub(r.Began), 24*time.Hour))
	}
	if r.Stale.IsZero() && !r.Due.IsZero() && mayBegin && (atOnce || now.After(r.NotBefore)) {
		r.Stale = r.Due
		r.Due = time.Time{}
		r.Began = now
		c.rebuildServing("", false)
	}
}

const restoreCounterField = "witness"

var (
	restoreCounterAddress = family.Rollups.Row("witness")
	errNoRestoreCounter   = errors.New("cannot tell whether the control server was restored from a backup")
)

func (w *Worker) checkRestore(ctx context.Context) error {
	return checkRestore(ctx, w.table(), w.tables.restoreCounter(w.site.State()), false)
}

// checkRestore raises a counter in the catalog, and its copy on another server, whenever a round has closed or if force
// is set. A catalog whose counter is below the copy was restored from a backup, so its buckets lack the later events.
func checkRestore(ctx context.Context, table, other driver.Table, force bool) error {
	if other == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second) // the other server may well be down
	defer cancel()
	d, err := loadCatalog(ctx, table)
	if err != nil || len(d.Value.active()) == 0 {
		return err
	}
	stored, err := other.Get(ctx, restoreCounterAddress, restoreCounterField)
	if err != nil {
		return fmt.Errorf("%w: %w", errNoRestoreCounter, err)
	}
	copied, _ := document.Decode[int64](stored) // zero if it is missing or damaged
	var count int64
	// If another process has raised both since the catalog was read, the swap fails and they are compared again.
	err = d.Update(ctx, func(c *catalog) error {
		count = 0
		if c.Moving { // the counter stays in MySQL, and a tracker may get here before it knows of the retirement
			return document.ErrUnchanged
		}
		if copied > c.RestoreCounter {
			c.invalidate("the control server was restored from a backup")
		} else if !force && c.RoundsCounted == c.rounds() {
			return document.ErrUnchanged
		}
		count = max(copied, c.RestoreCounter) + 1
		c.RestoreCounter = count
		c.RoundsCounted = c.rounds()
		return nil
	})
	if err != nil || count == 0 {
		return err
	}
	value, err := document.Encode(count)
	if err != nil {
		return err
	}
	if err := other.Set(ctx, restoreCounterAddress, []driver.Cell{{Field: restoreCounterField, Value: value}}, 0); err != nil {
		return fmt.Errorf("%w: %w", errNoRestoreCounter, err)
	}
	return nil
}

// rounds grows with every round that is closed.
func (c *catalog) rounds() (sum int64) {
	for _, q := range c.Queues {
		sum += q.Open
	}
	return sum
}
