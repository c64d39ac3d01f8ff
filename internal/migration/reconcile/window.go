package reconcile

import (
	"context"
	"time"

	"github.com/crossfade/crossfade/repository/driver"
)

// windowRows is how many entries are handled at once. Cassandra takes a large sorted window much faster.
const windowRows = 20_000

// window is a stretch of a span.
type window struct {
	entries  []driver.Entry
	rejected []driver.Rejected
	next     []byte // the cursor that follows it, or nil at the span's end
}

func (w window) rows() int { return len(w.entries) + len(w.rejected) }

// readWindow scans from cursor until it has about the given number of rows, or as many as can be handled in good time.
func (p *portion) readWindow(ctx context.Context, store driver.Store, span driver.Span, cursor []byte, rows int) (window, error) {
	w := window{next: cursor}
	maxBytes := p.windowBytes(store, span)
	for start, size := time.Now(), 0; ; {
		page, bytes, err := p.scan(ctx, store, span, w.next, maxBytes)
		if err != nil {
			return window{}, err
		}
		size += bytes
		w = window{append(w.entries, page.Entries...), append(w.rejected, page.Rejected...), page.Next}
		if w.next == nil || w.rows() >= rows || size >= min(maxBytes, driver.PageBytes) || time.Since(start) > transferAim {
			return w, nil
		}
	}
}

// eachWindow goes through a span that needs no checkpoint, with a deadline for each window.
func (p *portion) eachWindow(ctx context.Context, store driver.Store, span driver.Span, visit func(context.Context, window) error) error {
	for cursor := []byte(nil); ; {
		err := runStep(ctx, func(ctx context.Context) error {
			w, err := p.readWindow(ctx, store, span, cursor, windowRows)
			if err != nil {
				return err
			}
			cursor = w.next
			return visit(ctx, w)
		})
		if err != nil || cursor == nil {
			return err
		}
	}
}
