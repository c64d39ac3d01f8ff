package rollup

import (
	"context"
	"errors"
	"maps"
)

// maxChanges is how many buckets a head may hold before they move into pages.
const maxChanges = 128

var errOvertaken = errors.New("another worker changed the series first")

// commit stores the head, unless it has changed since it was read.
func (s *series) commit(ctx context.Context) error {
	s.Revision++
	next := s.encode()
	swapped, err := s.table.Swap(ctx, s.headAddress(), headField, s.stored, next, 0)
	if err == nil && !swapped {
		return errOvertaken
	}
	s.stored = next
	return err
}

// prune forgets the changes that their tiers keep no longer, and returns how many these have left. The changes of a
// tier that was taken out of the config stay, as its pages do.
func (s *series) prune(ts tiers) (left int) {
	for i, t := range ts {
		horizon := ts.horizon(i, s.Clock)
		maps.DeleteFunc(s.Changes[t.Step], func(start int64, _ summary) bool { return start < horizon })
		left += len(s.Changes[t.Step])
	}
	return left
}

// spill moves the changes of a committed head into pages, if there are many. It may stop anywhere, or run late: the
// head keeps each change until its page has it, and a page never goes back to an earlier revision.
func (s *series) spill(ctx context.Context, ts tiers) error {
	if s.prune(ts) <= maxChanges {
		return nil
	}
	for i, t := range ts {
		byPage := map[span]map[int64]summary{}
		for start, change := range s.Changes[t.Step] {
			covers := pageOf(t.Step, start)
			if byPage[covers] == nil {
				byPage[covers] = map[int64]summary{}
			}
			byPage[covers][start] = change
		}
		for covers, changes := range byPage {
			if err := s.spillPage(ctx, ts, i, covers, changes); err != nil {
				return err
			}
		}
		delete(s.Changes, t.Step)
	}
	s.Paged = true
	return s.commit(ctx)
}

func (s *series) spillPage(ctx context.Context, ts tiers, i int, covers span, changes map[int64]summary) error {
	at, field := s.pagesAddress(ts[i].Step), pageField(covers.From)
	for {
		stored, err := s.table.Get(ctx, at, field)
		if err != nil {
			return err
		}
		p, err := decode[page](stored)
		if err != nil || p.Revision >= s.Revision {
			return err
		}
		next := encode(&page{s.Revision, overlay(p.Buckets, changes, covers)})
		if swapped, err := s.table.Swap(ctx, at, field, stored, next, ts.life(i, covers.To, s.Clock)); swapped || err != nil {
			return err
		}
	}
}
