package console

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/crossfade/crossfade/internal/intake/kafka"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/serving/httpapi"
	"github.com/crossfade/crossfade/repository/driver"
)

// The limits of an answer. The command line shows everything.
const (
	maxListed      = 200
	maxLetterBytes = 4 << 10
)

// errEnough ends a visit whose answer is full.
var errEnough = errors.New("enough")

// list holds the first items of a list, and the length of the whole.
type list[T any] struct {
	Items []T   `json:"items"`
	Total int64 `json:"total"`
}

func firstOf[T any](all []T) list[T] { return list[T]{all[:min(len(all), maxListed)], int64(len(all))} }

type mismatchList struct {
	list[control.Mismatch]
	// Remedy is what mends the stores, going by the last verdict.
	Remedy string `json:"remedy"`
}

func (c *Console) mismatches(ctx context.Context, _ *http.Request) (mismatchList, error) {
	state, err := c.site.Control.State(ctx)
	if err != nil {
		return mismatchList{}, err
	}
	all, err := c.site.Control.Mismatches(ctx)
	return mismatchList{firstOf(all), state.Remedy()}, err
}

func (c *Console) quarantine(ctx context.Context, _ *http.Request) (rows list[driver.Rejected], err error) {
	state, err := c.site.Control.State(ctx)
	if err != nil {
		return rows, err
	}
	if rows.Total, _, err = reconcile.CountQuarantined(ctx, c.site.Control, state); err != nil {
		return rows, err
	}
	err = reconcile.Quarantined(ctx, c.site.Control, state, func(row driver.Rejected) error {
		rows.Items = append(rows.Items, row)
		if len(rows.Items) == maxListed {
			return errEnough
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	return rows, err
}

// letter is a dead letter whose key and value may have been cut.
type letter struct {
	kafka.DeadLetter
	Cut bool `json:"cut,omitzero"`
}

// deadLetters reads the whole topic, so concurrent requests share one read.
func (c *Console) deadLetters(ctx context.Context, _ *http.Request) (list[letter], error) {
	if c.kafka == nil {
		return list[letter]{}, nil
	}
	return share(ctx, &c.gathering, "dead letters", c.newestLetters)
}

func (c *Console) newestLetters(ctx context.Context) (letters list[letter], err error) {
	keepNewest := func() {
		slices.SortStableFunc(letters.Items, func(a, b letter) int { return b.Time.Compare(a.Time) })
		letters.Items = firstOf(letters.Items).Items
	}
	err = c.kafka.DeadLetters(ctx, false, func(whole kafka.DeadLetter) error {
		letters.Total++
		letters.Items = append(letters.Items, shorten(whole))
		if len(letters.Items) == 2*maxListed {
			keepNewest()
		}
		return nil
	})
	if err != nil && ctx.Err() != nil {
		return letters, httpapi.Problemf(http.StatusServiceUnavailable, "the dead letters could not be read within %s: use `tracker dead-letters list`", answerTimeout)
	}
	keepNewest()
	return letters, err
}

// shorten copies what it keeps, so that the rest can be freed.
func shorten(whole kafka.DeadLetter) letter {
	l := letter{DeadLetter: whole}
	for _, text := range []*string{l.Key, l.Value} {
		if text != nil && len(*text) > maxLetterBytes {
			*text = strings.Clone((*text)[:maxLetterBytes])
			l.Cut = true
		}
	}
	for _, data := range []*[]byte{&l.KeyBase64, &l.ValueBase64} {
		if len(*data) > maxLetterBytes {
			*data = slices.Clone((*data)[:maxLetterBytes])
			l.Cut = true
		}
	}
	return l
}
