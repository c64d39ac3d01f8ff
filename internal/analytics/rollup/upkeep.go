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
	"github.com/crossfade/crossfade/repository/driver"
)

// upkeepTimeout bounds a step that asks a store which may well be down.
const upkeepTimeout = 3 * time.Second

// refresh is a build of every rollup, which goes on answering meanwhile, after events came or went without a mark.
type refresh struct {
	// Due is since when another is needed, and Stale what that was when the one under way began. Both hold Until back.
	Due   time.Time `json:"due,omitzero"`
	Stale time.Time `json:"stale,omitzero"`
	Why   string    `json:"why,omitempty"`
	Began time.Time `json:"began,omitzero"`
	// NotBefore keeps a cause that comes again and again from loading the store all the time.
	NotBefore time.Time `json:"not_before,omitzero"`
}

func (r *refresh) request(since time.Time, why string) {
	r.Due, r.Why = earlier(r.Due, since.UTC()), why
}

func (r *refresh) since() time.Time { return earlier(r.Due, r.Stale) }

// RequestRefresh tells the rollups that events have come which nobody can mark.
func RequestRefresh(ctx context.Context, table driver.Table, why string) error {
	return updateCatalog(ctx, table, func(c *catalog) error {
		if !c.Refresh.Due.IsZero() {
			return errUnchanged
		}
		c.Refresh.request(time.Now(), why)
		return nil
	})
}

// upkeep notices what has made the buckets doubtful, and has them built again.
func (w *Worker) upkeep(ctx context.Context, alone bool) error {
	table, pods := w.site.Table(), w.site.Pods()
	if err := w.giveUpMove(ctx, table); err != nil {
		return err
	}
	return updateCatalog(ctx, table, func(c *catalog) error {
		before, podsBefore := c.Refresh, c.Pods
		if c.Moving || len(c.active()) == 0 {
			return errUnchanged
		}
		recounted := c.endRecounts()
		returning := c.followPods(pods)
		c.advanceRefresh(time.Now().UTC(), !returning, alone)
		if !recounted && c.Refresh == before && maps.EqualFunc(c.Pods, podsBefore, time.Time.Equal) {
			return errUnchanged
		}
		return nil
	})
}

// followPods asks for a refresh when a pod comes back or is dropped. Workers have counted without the rows that only it
// had, and Cassandra's hints deliver those unseen. It reports whether a pod is still on its way back.
func (c *catalog) followPods(pods []phase.Pod) (returning bool) {
	if len(pods) == 0 {
		return false
	}
	known, first := map[string]time.Time{}, c.Pods == nil
	for _, pod := range pods {
		served, has := c.Pods[pod.Name]
		switch {
		case pod.Stage == phase.Serving && (!has || pod.Since.After(served)):
			known[pod.Name] = pod.Since
			if !first {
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
		r.Stale, r.NotBefore = time.Time{}, now.Add(min(restRatio*now.Sub(r.Began), 24*time.Hour))
	}
	if r.Stale.IsZero() && !r.Due.IsZero() && mayBegin && (atOnce || now.After(r.NotBefore)) {
		r.Stale, r.Due, r.Began = r.Due, time.Time{}, now
		c.rebuildServing("", false)
	}
}

// giveUpMove builds the rollups from the events if their buckets were left in a MySQL that the config no longer has,
// and `migrator retire` has not been heard of for movePatience.
func (w *Worker) giveUpMove(ctx context.Context, table driver.Table) error {
	if !w.WithoutMySQL {
		return nil
	}
	return updateCatalog(ctx, table, func(c *catalog) error {
		if !c.Moving {
			return errUnchanged
		}
		if heard, err := table.Get(ctx, moveAddress, moveField); err != nil {
			return err
		} else if heard != nil {
			return errUnchanged
		}
		c.giveUpMove()
		return nil
	})
}

const witnessField = "witness"

// Witness counts up in the catalog and in a table on another server, whenever the rounds have moved on or if force is
// set. A catalog that is behind that table was restored from a backup, with buckets that lack the events since.
func Witness(ctx context.Context, table, witness driver.Table, force bool) error {
	if witness == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, upkeepTimeout)
	defer cancel()
	if d, err := loadCatalog(ctx, table); err != nil || len(d.Value.active()) == 0 {
		return err
	}
	stored, err := witness.Get(ctx, witnessAddress, witnessField)
	if err != nil {
		return fmt.Errorf("%w: %w", errNoWitness, err)
	}
	seen, _ := document.Decode[int64](stored) // one that is missing or damaged has seen nothing
	var count int64
	err = updateCatalog(ctx, table, func(c *catalog) error {
		count = 0
		if c.Moving { // the count stays behind in MySQL, and a tracker may get here before it knows of the retirement
			return errUnchanged
		}
		if seen > c.Witnessed {
			c.invalidate("the control server was restored from a backup")
		} else if !force && c.WitnessedRounds == c.rounds() {
			return errUnchanged
		}
		count = max(seen, c.Witnessed) + 1
		c.Witnessed, c.WitnessedRounds = count, c.rounds()
		return nil
	})
	if err != nil || count == 0 {
		return err
	}
	value, err := document.Encode(count)
	if err != nil {
		return err
	}
	if err := witness.Set(ctx, witnessAddress, []driver.Cell{{Field: witnessField, Value: value}}, 0); err != nil {
		return fmt.Errorf("%w: %w", errNoWitness, err)
	}
	return nil
}

var (
	witnessAddress = family.Rollups.Row("witness")
	errNoWitness   = errors.New("cannot tell whether the control server was restored from a backup")
)

// rounds grows with every round that is closed.
func (c *catalog) rounds() (sum int64) {
	for _, q := range c.Queues {
		sum += q.Open
	}
	return sum
}
