package reconcile

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/crossfade/crossfade/internal/base/batchsize"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	// transferAim is how long a scan or a write should take. It leaves a healthy store whole windows.
	transferAim = 2 * time.Second
	// windowAim is how long the copy of a window should take. A failure repeats the whole window.
	windowAim = 10 * time.Second
)

// portion sizes the scans and writes of a worker's lanes. The zero value is ready.
type portion struct {
	routes sync.Map // of *route, by routeName
	// copyable is the bytes that would be copied in windowAim at the latest pace, or zero before the first copy.
	copyable atomic.Int64
}

// routeName keeps servers apart, so that a slow one does not slow the others.
type routeName struct {
	store, server string
	writes        bool
}

type route struct {
	*batchsize.Sizer
	largestRow atomic.Int64 // of the latest page, in bytes
}

func (p *portion) route(name routeName) *route {
	known, ok := p.routes.Load(name)
	if !ok {
		known, _ = p.routes.LoadOrStore(name, &route{Sizer: batchsize.NewSizer(transferAim)})
	}
	return known.(*route)
}

func entrySize(entry *driver.Entry) int { return entry.Size() }

// copyRows is the function copyRows, a portion at a time.
func (p *portion) copyRows(ctx context.Context, target driver.Store, schema driver.Schema, histories []driver.Entry) (total Counts, damaged []driver.Rejected, _ error) {
	writes := p.route(routeName{store: target.Name(), writes: true})
	start, copied := time.Now(), int64(0)
	for len(histories) > 0 {
		rows, bytes := batchsize.Fit(histories, writes.Bytes(), entrySize)
		err := transfer(ctx, writes.Sizer, histories[0].Size(), func(ctx context.Context) (int, error) {
			counts, left, err := copyRows(ctx, target, schema, histories[:rows])
			if err == nil {
				total.Add(counts)
				damaged = append(damaged, left...)
			}
			return bytes, err
		})
		switch {
		case err == nil:
			histories = histories[rows:]
			copied += int64(bytes)
			p.copyable.Store(max(int64(float64(copied)*float64(windowAim)/float64(time.Since(start)+1)), batchsize.Smallest))
		case rows == 1 || bytes <= batchsize.Smallest || ctx.Err() != nil: // a smaller write would do no better
			p.copyable.Store(batchsize.Smallest)
			return total, damaged, err
		}
	}
	return total, damaged, nil
}

// windowBytes returns the size for the next window of a span.
func (p *portion) windowBytes(store driver.Store, span driver.Span) int {
	bytes := p.route(routeName{store: store.Name(), server: span.Server}).Bytes()
	if copyable := p.copyable.Load(); copyable > 0 {
		return int(min(int64(bytes), copyable))
	}
	return bytes
}

// scan reads a page of no more than about maxBytes.
func (p *portion) scan(ctx context.Context, store driver.Store, span driver.Span, cursor []byte, maxBytes int) (page driver.ScanPage, bytes int, err error) {
	scans := p.route(routeName{store: store.Name(), server: span.Server})
	span.PageBytes = min(scans.Bytes(), maxBytes)
	err = transfer(ctx, scans.Sizer, int(scans.largestRow.Load()), func(ctx context.Context) (_ int, err error) {
		if page, err = store.Scan(ctx, span, cursor); err != nil {
			return 0, err
		}
		largest := 0
		for _, entry := range page.Entries {
			bytes += entry.Size()
			largest = max(largest, entry.Size())
		}
		scans.largestRow.Store(int64(largest))
		if page.Next != nil { // the page was full, though a filter may have left little of it
			return max(bytes, span.PageBytes), nil
		}
		return bytes, nil
	})
	return page, bytes, err
}
