package feed

import (
	"context"
	"fmt"
	"time"

	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/driver"
)

// ReadToEnd visits all that has been logged since a position, and returns the position after that. It stores nothing.
func (s Source) ReadToEnd(ctx context.Context, from driver.LogPosition, visit func(driver.LogBatch) error) (driver.LogPosition, error) {
	end, err := s.End(ctx)
	if err != nil || s.Reached(from.Offset, end) {
		return from, err
	}
	reader, err := s.Open(ctx, from)
	if err != nil {
		return from, err
	}
	defer reader.Close()
	for moved := time.Now(); !s.Reached(from.Offset, end); {
		if time.Since(moved) > stallTimeout {
			return from, fmt.Errorf("the binary log of %s has not moved from %s for %s", s.Server(), from.Offset, stallTimeout)
		}
		batch, err := reader.Next(ctx)
		if err != nil {
			return from, err
		}
		if err := visit(batch); err != nil {
			return from, err
		}
		if len(batch.Changes) > 0 || batch.Next.Offset != from.Offset {
			moved = time.Now()
		}
		from = batch.Next
		if hasServerGap(batch) {
			if end, err = s.endAfterGap(ctx, end); err != nil {
				return from, err
			}
		}
	}
	return from, nil
}

// endAfterGap returns the log's end in the place of a former one, if that was of a log which is lost.
// Otherwise it keeps the former: a reader would never arrive if the end moved on with each of many gaps.
func (s Source) endAfterGap(ctx context.Context, former driver.LogOffset) (driver.LogOffset, error) {
	end, err := s.End(ctx)
	if err == nil && s.Reached(end, former) {
		return former, nil
	}
	return end, err
}

func hasServerGap(batch driver.LogBatch) bool {
	for _, event := range batch.Events {
		if event.Kind == driver.Gap && event.Table == "" {
			return true
		}
	}
	return false
}

// Position returns how far the follower has come. Its offset is empty if none has begun.
func (f Follower) Position(ctx context.Context) (driver.LogPosition, error) {
	for missing := ""; ; {
		p, err := f.Progress(ctx)
		if err != nil || p.Offset == "" {
			return driver.LogPosition{}, err
		}
		stored, err := f.Table.Get(ctx, f.definitionsAddress(), p.Definitions)
		if err != nil {
			return driver.LogPosition{}, err
		}
		if stored != nil || p.Definitions == missing {
			definitions, err := document.Decode[[]byte](stored)
			return driver.LogPosition{Offset: p.Offset, Tables: definitions}, err
		}
		missing = p.Definitions // the follower has just replaced them
	}
}
