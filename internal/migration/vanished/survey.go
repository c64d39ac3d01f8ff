package vanished

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/repository/driver"
)

// Survey finds the newest copy that each table has lost by a drop, if the table is still there. The log does not say which
// rows went, so until then all earlier copies count as history, and a delete that a gap hides would pass for one of them.
type Survey struct {
	tables *Tables
	rule   rule
	// before holds, by table, a time before which all its lost copies so far are dated.
	before map[string]int64
}

// NewSurvey returns nil if no table needs one.
func (t *Tables) NewSurvey(ctx context.Context) (*Survey, error) {
	copied, err := document.LoadAll[copiedTable](ctx, t.Control, copiedAddress)
	if err != nil || !slices.ContainsFunc(copied, func(d *document.Document[copiedTable]) bool { return d.Value.awaitsSurvey() }) {
		return nil, err
	}
	r, err := t.loadRule(ctx)
	s := &Survey{t, r, map[string]int64{}}
	for name, c := range r.copied {
		if c.awaitsSurvey() && r.byName[name].table != nil {
			s.before[name] = math.MinInt64
		}
	}
	if err != nil || len(s.before) == 0 {
		return nil, err
	}
	return s, nil
}

func (c copiedTable) awaitsSurvey() bool { return !c.Narrowed && c.droppedBefore() > math.MinInt64 }

// raisedBy names the tables whose times a copy would raise, had its row vanished.
func (s *Survey) raisedBy(row *driver.Row) (names []string) {
	origins, _ := s.rule.originsOf(row)
	for _, o := range origins {
		if before, surveyed := s.before[o.name]; surveyed && before <= row.Key.Time && row.Key.Time < o.droppedBefore {
			names = append(names, o.name)
		}
	}
	return names
}

// Matters reports whether the survey must be told if a copy's row has vanished.
func (s *Survey) Matters(row *driver.Row) bool { return row.Foreign() && len(s.raisedBy(row)) > 0 }

// Vanished returns those of the copies that matter, and whose rows no table has.
func (s *Survey) Vanished(ctx context.Context, copies []*driver.Row) ([]*driver.Row, error) {
	copies = slices.DeleteFunc(copies, func(row *driver.Row) bool { return !s.Matters(row) })
	fates, err := s.rule.judge(ctx, copies, time.Now())
	return slices.DeleteFunc(copies, func(row *driver.Row) bool { return fates[row.Key].Exists }), err
}

// Add takes a copy that is served although its row has vanished.
func (s *Survey) Add(row *driver.Row) {
	for _, name := range s.raisedBy(row) {
		s.before[name] = row.Key.Time + 1
	}
}

// Finish records the result, once every copy has been seen. It leaves out a table that has had another drop meanwhile.
func (s *Survey) Finish(ctx context.Context) error {
	for name, before := range s.before {
		began := s.rule.copied[name]
		err := document.Update(ctx, s.tables.Control, copiedAddress, name, func(stored *copiedTable) error {
			if !stored.DroppedAsOf.Equal(began.DroppedAsOf) || stored.droppedBefore() != began.droppedBefore() {
				return document.ErrUnchanged
			}
			stored.Dropped, stored.Narrowed = &before, true
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
