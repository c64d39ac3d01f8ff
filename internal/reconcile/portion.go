package reconcile

import (
	"context"
	"sync/atomic"

	"github.com/crossfade/crossfade/repository"
)

// smallestPortion is a write that a store which works at all can take.
const smallestPortion = 100

// portion is how many rows a worker's lanes write at once. A store that times out under whole windows would do so
// again on each retry, so the portion falls quickly after a failure, and then grows back.
type portion struct{ withheld atomic.Int64 }

func (p *portion) rows() int { return windowRows - int(p.withheld.Load()) }

func (p *portion) set(rows int) {
	p.withheld.Store(int64(windowRows - min(max(rows, smallestPortion), windowRows)))
}

// copyRows is the function copyRows, a portion at a time.
func (p *portion) copyRows(ctx context.Context, target repository.Store, schema repository.Schema, histories []repository.Entry) (total Counts, damaged []repository.Rejected, _ error) {
	for len(histories) > 0 {
		rows := len(histories) // a window may be a page over its size
		if p.rows() < windowRows {
			rows = min(rows, p.rows())
		}
		counts, left, err := copyRows(ctx, target, schema, histories[:rows])
		if err != nil {
			if p.set(min(rows/4, p.rows())); rows <= smallestPortion || ctx.Err() != nil {
				return total, damaged, err
			}
			continue
		}
		p.set(p.rows() + p.rows()/8)
		total.Add(counts)
		damaged, histories = append(damaged, left...), histories[rows:]
	}
	return total, damaged, nil
}
