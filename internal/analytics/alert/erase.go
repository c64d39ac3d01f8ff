package alert

import (
	"context"
	"slices"
	"strings"

	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/driver"
)

// Forget removes the alerts, notices and bands of some keys of a rollup. It sends no notice, which would repeat the key.
// A key that the config names is watched as before.
func Forget(ctx context.Context, table driver.Table, cfg config.Alerts, rollup string, keys map[string]bool) error {
	if held, err := moving(ctx, table); err != nil {
		return err
	} else if held {
		return errMoving
	}
	return driver.EachCellPage(ctx, table, address, "", shardCount, func(cells []driver.Cell) (err error) {
		for _, cell := range cells {
			switch parts := strings.SplitN(cell.Field, "/", 5); {
			case len(parts) == 5 && parts[0] == "set-band" && parts[1] == rollup && keys[parts[4]]:
				err = document.UpdateCell(ctx, table, address, cell.Field, 0, func([]byte) ([]byte, error) { return nil, nil })
			case len(parts) == 3 && parts[0] == "rule":
				rule := config.AlertRule{Rollup: rollup} // one that has left the config may have been about it
				if i := slices.IndexFunc(cfg.Rules, func(r config.AlertRule) bool { return r.Name == parts[1] }); i >= 0 {
					rule = cfg.Rules[i]
				}
				err = document.Update(ctx, table, address, cell.Field, func(s *shard) error {
					return s.forget(rule.Rollup, func(of, key string) bool { return of == rollup && keys[key] && !slices.Contains(rule.Keys, key) })
				})
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// forget takes the shard's rule to be about ruleRollup, where no alert says otherwise.
func (s *shard) forget(ruleRollup string, unwanted func(rollup, key string) bool) error {
	size := func() int { return len(s.Watches) + len(s.Waiting) + len(s.Ended) + len(s.Outbox) }
	before := size()
	for key, w := range s.Watches {
		if (w.Alert == nil && unwanted(ruleRollup, key)) || (w.Alert != nil && unwanted(w.Alert.Rollup, key)) {
			delete(s.Watches, key)
		}
	}
	for key := range s.Waiting {
		if unwanted(ruleRollup, key) {
			delete(s.Waiting, key)
		}
	}
	s.Ended = slices.DeleteFunc(s.Ended, func(a Alert) bool { return unwanted(a.Rollup, a.Key) })
	s.Outbox = slices.DeleteFunc(s.Outbox, func(n notice) bool { return unwanted(n.Alert.Rollup, n.Alert.Key) })
	if size() == before {
		return document.ErrUnchanged
	}
	return nil
}

// HaveMoved reports whether the alerts need nothing more from the table that held them before this one.
func HaveMoved(ctx context.Context, table driver.Table) (bool, error) {
	held, err := moving(ctx, table)
	return err == nil && !held, err
}
