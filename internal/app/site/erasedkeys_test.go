package site

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/cache"
	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/erasure/eraser"
	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

// rollUp gives the site one rollup for each of some indexes, and no other.
func (p planted) rollUp(indexes ...string) {
	p.Config.Rollups = nil
	for _, index := range indexes {
		p.Config.Rollups = append(p.Config.Rollups, config.Rollup{Name: index, Index: index, Tiers: config.DefaultTiers()})
	}
	p.mustInit(p.t)
}

func (p planted) writeAndCount(written ...events.Event) {
	p.inSession(func(ctx context.Context, s *Session) error {
		must(p.t, s.Write(ctx, written))
		return s.Rollup.NewWorker().Drain(ctx)
	})
}

func (p planted) submit() eraser.Receipt {
	receipt, err := p.Eraser().Submit(p.t.Context(), eraser.Request{Users: eraser.Users(erasedText)})
	must(p.t, err)
	return receipt
}

func TestTheSweepErasesFromAStoppedRollup(t *testing.T) {
	for _, indexStays := range []bool{true, false} {
		t.Run(fmt.Sprint("indexStays=", indexStays), func(t *testing.T) {
			withPlanted(t, func(p planted) {
				t := p.t
				p.rollUp("mail", "shop")
				p.writeAndCount(markedEvent(erasedText, time.Hour), markedEvent(bystanderText, time.Hour))
				if !indexStays {
					p.Config.Indexes = p.Config.Indexes[:1]
				}
				p.rollUp()
				p.submit()
				must(t, p.Eraser().Finish(t.Context()))
				p.expect(erasedText)
				if indexStays {
					p.expect(bystanderText, "old/rollup-heads", "old/rollup-keys")
					p.rollUp("shop")
					p.writeAndCount()
					if got := p.count("shop", "main"); got != 1 {
						t.Errorf("the rollup has returned, and counts %d events", got)
					}
				}
			})
		})
	}
}

func TestAnErasureTakesCacheEntriesAndRollupKeysBeforeItsAnswerDuringAPause(t *testing.T) {
	withPlanted(t, func(p planted) {
		t := p.t
		p.Config.Caches = []config.Cache{{Name: "profiles", TTL: config.Duration(time.Hour)}}
		p.rollUp("user")
		p.writeAndCount(markedEvent(erasedText, time.Hour), markedEvent(bystanderText, time.Hour))
		entries, err := cache.New(p.Control.Table(), cache.Options{Name: "profiles", TTL: time.Hour})
		must(t, err)
		defer entries.Close()
		must(t, entries.Put(t.Context(), erasedText, []byte("x"), 0))
		_, err = job.UpdateThrottle(t.Context(), p.Control.Table(), func(t *job.Throttle) { t.Paused = true })
		must(t, err)
		p.submit()
		if _, stored, err := entries.Peek(t.Context(), erasedText); err != nil || stored {
			t.Errorf("the cache has the entry: %t, %v", stored, err)
		}
		if keys, err := p.Rollups().Keys(t.Context(), "user", "", 10); err != nil || len(keys.Series) != 1 || p.count("user", erasedText) != 0 {
			t.Errorf("the keys are %v: %v", keys.Series, err)
		}
	})
}

func TestTheSweepWaitsForAHolderThatAdvancesButNotForOneThatHangs(t *testing.T) {
	withPlanted(t, func(p planted) {
		t := p.t
		e, advances := p.Eraser(), false
		e.Holders = []erasure.Holder{erasure.Unsearchable{Noun: "slow things", Remove: func(ctx context.Context, _ *erasure.List, users []string) (int64, error) {
			for minute := 0; minute < 32 && users == nil; minute++ {
				if err := periodic.Sleep(ctx, time.Minute); err != nil {
					return 0, err
				}
				if advances {
					erasure.Advanced(ctx)
				}
			}
			return 0, nil
		}}}
		p.submit()
		if err := e.Finish(t.Context()); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("a holder that hangs gives %v", err)
		}
		advances = true
		must(t, e.Finish(t.Context()))
	})
}

// failingHeads is a table whose errors quote the row, for the heads of one rollup key.
type failingHeads struct {
	driver.Table
	key string
}

func (f failingHeads) Get(ctx context.Context, at driver.Address, field string) ([]byte, error) {
	if at.Family == family.RollupHeads.Name && strings.Contains(at.Key, f.key) {
		return nil, fmt.Errorf("cannot read %q", at.Key)
	}
	return f.Table.Get(ctx, at, field)
}

func TestTheSweepsProblemQuotesNoRollupKey(t *testing.T) {
	for _, marked := range []bool{true, false} {
		t.Run(fmt.Sprint("marked=", marked), func(t *testing.T) {
			withPlanted(t, func(p planted) {
				t := p.t
				p.rollUp("mail")
				p.writeAndCount(markedEvent(erasedText, time.Hour))
				receipt := p.submit()
				must(t, p.Eraser().Advance(t.Context()))
				if !marked {
					p.writeAndCount()
				}
				time.Sleep(time.Second)
				broken := New(p.Config, p.Stores, p.Log)
				broken.tables[composite.Old] = failingHeads{p.tables[composite.Old], erasedText}
				_, err := broken.Open(t.Context())
				must(t, err)
				_ = broken.Eraser().Sweep(t.Context())
				receipt, err = p.Eraser().Get(t.Context(), receipt.ID)
				if err != nil || !strings.Contains(receipt.Problem, "rollup keys") || strings.Contains(receipt.Problem, erasedText) {
					t.Errorf("the problem is %q: %v", receipt.Problem, err)
				}
			})
		})
	}
}

func TestTheSweepSparesAKeyThatARetractionEmptied(t *testing.T) {
	for _, expires := range []bool{false, true} {
		t.Run(fmt.Sprint("expires=", expires), func(t *testing.T) {
			withPlanted(t, func(p planted) {
				t := p.t
				p.Config.Retention = config.Duration(48 * time.Hour)
				p.rollUp("mail")
				theirs := markedEvent(bystanderText, time.Hour)
				p.writeAndCount(markedEvent(erasedText, time.Hour), theirs)
				theirs.Version, theirs.Retracted = 2, true
				p.writeAndCount(theirs)
				if got := p.count("mail", bystanderText+"@example.com"); got != 0 {
					t.Fatalf("%d events count after the retraction", got)
				}
				p.set(p.Control.Table(), family.Alerts.Row(""), "set-band/mail/sum/1m/"+bystanderText+"@example.com", object{})
				if expires {
					time.Sleep(72 * time.Hour)
				}
				p.submit()
				must(t, p.Eraser().Finish(t.Context()))
				if got := p.familiesWith(bystanderText); !slices.Contains(got, "old/alerts") || !slices.Contains(got, "old/rollup-keys") {
					t.Errorf("the bystander is left only in %q", got)
				}
				if !expires {
					p.expect(erasedText)
				}
			})
		})
	}
}
