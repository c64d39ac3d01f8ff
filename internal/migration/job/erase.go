package job

import (
	"context"
	"slices"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/driver"
)

// Positions returns the keys that a span's bounds, or a cursor in it, contain.
type Positions func(span driver.Span, position []byte) []events.Key

// Names reports whether a position contains the key of an erased row.
func (p Positions) Names(list *erasure.List, span driver.Span, position []byte) bool {
	return slices.ContainsFunc(p(span, position), list.Covers)
}

// Rewind removes the cursors that unwanted picks, and counts them. A range that is not done is then scanned again:
// its worker, if it has one, finds that it has lost the range.
func (s Stage) Rewind(ctx context.Context, unwanted func(Range, []byte) bool) (rewound int64, _ error) {
	checkpoints, err := s.loadCheckpoints(ctx)
	if err != nil {
		return 0, err
	}
	for index, d := range checkpoints {
		var found bool
		err := d.Update(ctx, func(c *Checkpoint) error {
			if found = c.Cursor != nil && unwanted(s.Ranges[index], c.Cursor); !found {
				return document.ErrUnchanged
			}
			if c.Cursor = nil; !c.Done {
				*c = Checkpoint{Beat: c.Beat + 1}
			}
			return nil
		})
		if err != nil {
			return rewound, err
		}
		if found {
			rewound++
		}
	}
	return rewound, nil
}
