package site

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/crossfade/crossfade/cache"
	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/erasure/eraser"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/debt"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
	"github.com/crossfade/crossfade/internal/migration/vanished"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

func TestEveryFamilySaysWhatAnErasureDoesWithIt(t *testing.T) {
	with(t, t.TempDir(), func(s *Site) {
		s.Config.Caches = []config.Cache{{Name: "any"}}
		s.mustInit(t)
		for _, f := range family.All() {
			plan := f.OnErasure()
			if (plan.Holder == "") == (plan.Harmless == "") {
				t.Errorf("family %s: say in family/erasure.go which holder erases users from it, or why it needs none", f.Name)
			}
			if plan.Holder != "" && !slices.ContainsFunc(s.holders(), func(h erasure.Holder) bool { return h.Name() == plan.Holder }) {
				t.Errorf("family %s: the site has no holder %q", f.Name, plan.Holder)
			}
		}
	})
}

// The erased user's id, events and address all contain the one text, and a bystander's the other.
const erasedText, bystanderText = "zebra", "okapi"

type planted struct {
	*Site
	t   *testing.T
	dir string
}

func withPlanted(t *testing.T, test func(planted)) {
	synctest.Test(t, func(t *testing.T) {
		p := planted{t: t, dir: t.TempDir()}
		stores, err := OpenStandIns(filepath.Join(p.dir, "old"), filepath.Join(p.dir, "new"))
		must(t, err)
		defer stores.Close()
		cfg := config.Default()
		cfg.Indexes = []config.Index{{Name: "user", Field: "user_id"}, {Name: "mail", Field: "mail"}, {Name: "shop", Field: "shop"}}
		p.Site = New(cfg, stores, slog.New(slog.DiscardHandler))
		p.mustInit(t)
		test(p)
	})
}

func markedEvent(text string, age time.Duration) events.Event {
	attributes := events.StoredAttributes(`{"mail":"` + text + `@example.com","shop":"main"}`)
	return events.Event{ID: fmt.Sprint(text, age), UserID: text, Time: time.Now().Add(-age), Type: "click", Version: 1, Attributes: attributes}
}

func rowOf(text string) *driver.Row { return new(driver.NewRow(new(markedEvent(text, time.Hour)))) }

func (p planted) hide() *erasure.List {
	list, err := p.Control.Erasures().Prepare(p.t.Context())
	must(p.t, err)
	segment := erasure.Segment{Through: time.Now().UnixMicro(), Hashes: []erasure.Hash{list.HashUser(erasedText)}}
	length, err := p.Control.Erasures().Append(p.t.Context(), segment, control.Change{Action: "erased"})
	must(p.t, err)
	must(p.t, p.Control.Erasures().Await(p.t.Context(), length))
	list, err = p.Control.Erasures().Refresh(p.t.Context())
	must(p.t, err)
	return list
}

func (p planted) erase(list *erasure.List, userIDs ...string) {
	p.t.Helper()
	for _, holder := range p.holders() {
		_, err := holder.Erase(p.t.Context(), list, userIDs)
		must(p.t, err)
	}
}

var base64Text = regexp.MustCompile(`"[A-Za-z0-9+/]+=*"`)

func contains(stored []byte, text string) bool {
	shifted := []byte(text) // as in an encoded key
	for i := range shifted {
		shifted[i]++
	}
	return bytes.Contains(stored, []byte(text)) || bytes.Contains(stored, shifted) ||
		slices.ContainsFunc(base64Text.FindAll(stored, -1), func(quoted []byte) bool {
			decoded, err := base64.StdEncoding.AppendDecode(nil, quoted[1:len(quoted)-1])
			return err == nil && contains(decoded, text)
		})
}

// familiesWith searches every live cell of both stores.
func (p planted) familiesWith(text string) (found []string) {
	for _, side := range []string{"old", "new"} {
		file, err := os.ReadFile(filepath.Join(p.dir, side))
		must(p.t, err)
		path := filepath.Join(p.t.TempDir(), side)
		must(p.t, os.WriteFile(path, file, 0o600))
		db, err := bolt.Open(path, 0o600, nil)
		must(p.t, err)
		must(p.t, db.View(func(tx *bolt.Tx) error {
			return tx.Bucket([]byte("cells")).ForEach(func(key, value []byte) error {
				if driver.TimeOf(string(value)).After(time.Now()) && contains(slices.Concat(key, value), text) {
					found = append(found, side+"/"+string(key[1:1+key[0]]))
				}
				return nil
			})
		}))
		must(p.t, db.Close())
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func (p planted) expect(text string, want ...string) {
	p.t.Helper()
	if got := p.familiesWith(text); !slices.Equal(got, want) {
		p.t.Fatalf("%q is in %q, want %q", text, got, want)
	}
}

func (p planted) set(table driver.Table, at driver.Address, field string, value any) {
	encoded, err := document.Encode(value)
	must(p.t, err)
	must(p.t, table.Set(p.t.Context(), at, []driver.Cell{{Field: field, Value: encoded}}, 0))
}

type object = map[string]any

func (p planted) plantRecords() {
	ctx, table := p.t.Context(), p.Control.Table()
	shared := &composite.Mismatch{Partition: driver.Lookup("shop", "main")}
	var owed driver.Batch
	var ranges []object
	for i, text := range []string{erasedText, bystanderText} {
		row := rowOf(text)
		shared.Rows = append(shared.Rows, [2]*driver.Row{row, nil})
		must(p.t, p.Control.SaveMismatch(ctx, &composite.Mismatch{Partition: driver.History(text), Rows: [][2]*driver.Row{{nil, row}}}))
		must(p.t, debt.NewLedger(table).Owe(ctx, driver.Batch{Entries: []driver.Entry{{Partition: driver.History(text), Row: row}}}))
		owed.Entries = append(owed.Entries, slices.Repeat([]driver.Entry{{Partition: driver.History(text), Row: row}}, 500)...)

		for _, name := range []string{fmt.Sprintf("user %q, id %q", text, "e"), "main/clicks/" + text + "/7"} {
			p.set(table, family.Quarantine.Row("followed"), name, driver.Rejected{Row: name, Cause: "bad"})
		}
		p.set(table, family.Suspects.Row("plan"), text[:1], object{"value": []byte(text), "key": row.Key.Append(nil)})
		position := fmt.Appendf(nil, `{"from":["","",%q]}`, base64.StdEncoding.EncodeToString(row.Key.Append(nil)))
		ranges = append(ranges, object{"table": "crossfade_events", "bounds": position})
		p.set(table, family.CopyCheckpoints.Row("plan"), fmt.Sprint(i), object{"cursor": position})

		note := driver.Cell{Field: driver.PositionAt(time.Now()) + text + "\xffe", Value: []byte{1, 0, 0, 0, 0, 0, 0, 0, 2}}
		must(p.t, table.Set(ctx, family.FormatOneNotes.Row(""), []driver.Cell{note}, 0))

		entries, err := cache.New(table, cache.Options{Name: "profiles", TTL: time.Hour})
		must(p.t, err)
		must(p.t, entries.Put(ctx, text, []byte(text), 0))
		must(p.t, entries.Close())
	}
	must(p.t, p.Control.SaveMismatch(ctx, shared))
	must(p.t, debt.NewLedger(table).Owe(ctx, owed))
	p.set(table, family.Jobs.Row(""), "backfill", object{"id": "plan", "tasks": ranges, "finished": true})
	backlog := driver.Cell{Field: driver.NewTimeField(time.Now()), Value: []byte{1}}
	for _, text := range []string{erasedText, bystanderText} {
		backlog.Value = append(backlog.Value, "\x00\x00\x00\x00\x00\x00\x00\x02"+text+"\xffe\xff"...)
	}
	must(p.t, p.nearestPod.Set(ctx, family.UrgentBacklog.Row(fmt.Sprint(time.Now().Truncate(time.Hour).Unix())), []driver.Cell{backlog}, 0))
	bookmark := driver.Cell{Field: family.UrgentBacklog.Name, Value: append([]byte{1}, driver.PositionAt(time.Now().Add(-time.Minute))...)}
	must(p.t, p.nearestPod.Set(ctx, family.Bookmarks.Row(""), []driver.Cell{bookmark}, 0))
	copies := []vanished.Copy{{Row: *rowOf(erasedText)}, {Row: *rowOf(bystanderText)}}
	must(p.t, p.Worker().Vanished().Keep(ctx, p.Worker().Kept, copies, 0))
}

func (p planted) served(state phase.State) string {
	mismatches, err := p.Control.Mismatches(p.t.Context())
	must(p.t, err)
	text := fmt.Sprint(mismatches)
	must(p.t, reconcile.Quarantined(p.t.Context(), p.Control, state, func(row driver.Rejected) error { text += row.Row; return nil }))
	must(p.t, p.Worker().EachKept(p.t.Context(), state, func(c vanished.Copy) error { text += c.Key.UserID; return nil }))
	return text
}

func TestHoldersEraseOneUserFromTheRecordsOfAMigration(t *testing.T) {
	for name, users := range map[string][]string{"by name": {erasedText}, "in the sweep": nil} {
		t.Run(name, func(t *testing.T) {
			withPlanted(t, func(p planted) {
				t := p.t
				p.Config.Caches = []config.Cache{{Name: "profiles", TTL: config.Duration(time.Hour)}}
				state, err := p.Control.State(t.Context())
				must(t, err)
				p.plantRecords()
				everywhere := []string{
					"new/kept", "new/urgent", "old/cache:profiles", "old/copy", "old/debt", "old/jobs", "old/mismatches", "old/owed",
					"old/quarantine", "old/suspects", "old/unsettled",
				}
				p.expect(erasedText, everywhere...)
				before := p.served(state)
				list := p.hide()
				if after := p.served(state); strings.Contains(after, erasedText) || strings.Count(after, bystanderText) != strings.Count(before, bystanderText) {
					t.Fatalf("once the user is hidden, this is served: %s", after)
				}
				var finders []string
				for _, holder := range p.holders() {
					must(t, holder.Find(t.Context(), []string{erasedText}, func(held erasure.Held) error {
						if held.UserID != erasedText || !held.Content.IsValid() || contains(held.Content, bystanderText) {
							t.Errorf("%s: found %s", holder.Name(), held.Content)
						}
						finders = append(finders, holder.Name())
						return nil
					}))
				}
				if finders = slices.Compact(finders); len(finders) != 6 {
					t.Errorf("only %q found the user", finders)
				}

				p.erase(list, users...)
				time.Sleep(2 * time.Minute) // a cache notes a deletion for a minute
				if users == nil {
					p.expect(erasedText, "old/cache:profiles")
				} else {
					p.expect(erasedText)
				}
				p.expect(bystanderText, everywhere...)
			})
		})
	}
}

func TestAnErasureReachesTheHoldersAndListsOnlyThoseWithData(t *testing.T) {
	withPlanted(t, func(p planted) {
		t := p.t
		p.Config.Caches = []config.Cache{{Name: "profiles", TTL: config.Duration(time.Hour)}}
		p.plantRecords()
		others := p.familiesWith(bystanderText)
		erase := func(user string) (places []string) {
			e := p.Eraser()
			receipt, err := e.Submit(t.Context(), eraser.Request{Users: eraser.Users(user)})
			must(t, err)
			must(t, e.Finish(t.Context()))
			receipt, err = e.Get(t.Context(), receipt.ID)
			must(t, err)
			for _, o := range receipt.Places {
				places = append(places, fmt.Sprint(o.Place, " ", o.Removed))
			}
			return places
		}
		if got := erase("nobody"); !slices.Equal(got, []string{"mysql 0", "cassandra 0", "other records 0"}) {
			t.Errorf("the receipt lists %q", got)
		}
		if got := erase(erasedText); !slices.Contains(got, "kept rows 1") {
			t.Errorf("the receipt lists %q", got)
		}
		time.Sleep(2 * time.Minute) // a cache notes a deletion for a minute
		p.expect(erasedText)
		p.expect(bystanderText, others...)
	})
}

func TestTheSweepWaitsForAnOpenJobWhoseRangeEndsAtAnErasedRow(t *testing.T) {
	withPlanted(t, func(p planted) {
		t := p.t
		state, err := p.Control.State(t.Context())
		must(t, err)
		bounds := fmt.Appendf(nil, `{"from":["","",%q]}`, base64.StdEncoding.EncodeToString(rowOf(erasedText).Key.Append(nil)))
		plan := object{"id": "plan", "warrant": phase.FencingToken{Epoch: state.Epoch}, "tasks": []object{{"bounds": bounds}}}
		p.set(p.Control.Table(), family.Jobs.Row(""), "backfill", plan)
		list := p.hide()
		p.erase(list, erasedText)
		holders := p.holders()
		_, err = holders[slices.IndexFunc(holders, func(h erasure.Holder) bool { return h.Name() == "positions of jobs" })].Erase(t.Context(), list, nil)
		mustSay(t, err, "let that job finish")
		p.expect(erasedText, "old/jobs")
	})
}

func (p planted) inSession(work func(context.Context, *Session) error) {
	p.t.Helper()
	must(p.t, p.WithSession(p.t.Context(), "test", nil, work))
}

func (p planted) count(name, key string) (count int64) {
	query := rollup.Query{From: time.Now().Add(-30 * 24 * time.Hour), To: time.Now().Add(24 * time.Hour), Step: 24 * time.Hour}
	answer, err := p.Rollups().Buckets(p.t.Context(), name, key, query)
	must(p.t, err)
	for _, b := range answer.Buckets {
		count += b.Count
	}
	return count
}

func TestHoldersEraseTheRollupKeysAndAlertsOfOneUser(t *testing.T) {
	for _, retired := range []bool{false, true} {
		t.Run(fmt.Sprint("retired=", retired), func(t *testing.T) {
			withPlanted(t, func(p planted) {
				t := p.t
				for _, index := range p.Config.Indexes {
					p.Config.Rollups = append(p.Config.Rollups, config.Rollup{Name: index.Name, Index: index.Name, Tiers: config.DefaultTiers()})
				}
				p.Config.Rollups = append(p.Config.Rollups, config.Rollup{Name: "orders", Index: "mail", Type: "order", Tiers: config.DefaultTiers()})
				const each = 150 // enough buckets to fill pages
				var written []events.Event
				for i := range each {
					written = append(written, markedEvent(erasedText, time.Duration(i+1)*time.Minute), markedEvent(bystanderText, time.Duration(i+1)*time.Minute))
				}
				p.inSession(func(ctx context.Context, s *Session) error {
					_, err := s.RecordRollups(ctx)
					must(t, err)
					must(t, s.Repository.Write(ctx, written))
					return s.Rollup.NewWorker().Drain(ctx)
				})
				watches := object{}
				for _, text := range []string{erasedText, bystanderText} {
					key := text + "@example.com"
					watches[key] = object{"alert": object{"rollup": "mail", "key": key}}
					p.set(p.Control.Table(), family.Alerts.Row(""), "set-band/user/sum/1m/"+text, object{})
				}
				p.set(p.Control.Table(), family.Alerts.Row(""), "rule/busy/00", object{"watches": watches})
				home := "old/"
				if retired {
					home = "new/"
					p.mustMove(t, phase.DualWrite)
					p.mustComplete(t, composite.New)
					p.mustMove(t, phase.Cassandra)
					must(t, p.Control.Retire(t.Context(), control.Change{}))
				}

				list := p.hide()
				state, err := p.Control.State(t.Context())
				must(t, err)
				var entries []driver.Entry
				for i := 0; i < len(written); i += 2 {
					entries = p.Schema(state).Place(entries, new(driver.NewRow(&written[i])))
				}
				must(t, (&rollup.Hook{Table: p.Control.CurrentTable}).Mark(t.Context(), entries))
				time.Sleep(time.Second)
				p.erase(list, erasedText)
				if keys, err := p.Rollups().Keys(t.Context(), "user", "", 10); err != nil || len(keys.Series) != 1 {
					t.Fatalf("before the sweep, the keys are %v: %v", keys.Series, err)
				}
				p.erase(list)
				time.Sleep(11 * time.Minute) // for the heads that never counted an event
				p.expect(erasedText)
				p.expect(bystanderText, home+"alerts", home+"rollup-heads", home+"rollup-keys", home+"rollup-pages")
				if shop, own := p.count("shop", "main"), p.count("user", bystanderText); shop != each || own != each {
					t.Errorf("the shop counts %d events and the bystander %d, want %d", shop, own, each)
				}

				p.inSession(func(ctx context.Context, s *Session) error {
					must(t, s.Repository.Write(ctx, []events.Event{markedEvent(erasedText, time.Second)}))
					return s.Rollup.NewWorker().Drain(ctx)
				})
				p.erase(list)
				if got := p.count("user", erasedText); got != 1 {
					t.Errorf("the user has come back with one event, and counts %d", got)
				}
			})
		})
	}
}

func TestASweepSparesTheCountsOfAUserWhoIsUnsuppressedMeanwhile(t *testing.T) {
	withPlanted(t, func(p planted) {
		t := p.t
		p.Config.Rollups = []config.Rollup{{Name: "user", Index: "user", Tiers: config.DefaultTiers()}}
		e := p.Eraser()
		_, err := e.Submit(t.Context(), eraser.Request{Users: eraser.Users(erasedText), Suppress: true})
		must(t, err)
		outdated := p.Erasures().Current()
		must(t, e.Unsuppress(t.Context(), erasedText, "", ""))
		p.inSession(func(ctx context.Context, s *Session) error {
			_, err := s.RecordRollups(ctx)
			must(t, err)
			must(t, s.Write(ctx, []events.Event{markedEvent(erasedText, 0)}))
			return s.Rollup.NewWorker().Drain(ctx)
		})
		p.erase(outdated)
		if got := p.count("user", erasedText); got != 1 {
			t.Errorf("the user has come back with one event, and counts %d", got)
		}
	})
}

func TestAStoppedRollupTakesNoAlertFromTheOneThatHasItsName(t *testing.T) {
	withPlanted(t, func(p planted) {
		t := p.t
		// A shop has the name that is the erased user's id.
		sale := markedEvent(bystanderText, time.Minute)
		sale.Attributes = events.StoredAttributes(`{"shop":"` + erasedText + `"}`)
		for _, index := range []string{"user", "shop"} {
			p.Config.Rollups = []config.Rollup{{Name: "visits", Index: index, Tiers: config.DefaultTiers()}}
			p.mustInit(t)
			p.inSession(func(ctx context.Context, s *Session) error {
				must(t, s.Write(ctx, []events.Event{markedEvent(erasedText, time.Minute), sale}))
				return s.Rollup.NewWorker().Drain(ctx)
			})
		}
		p.set(p.Control.Table(), family.Alerts.Row(""), "set-band/visits/sum/1m/"+erasedText, object{})
		p.erase(p.hide(), erasedText)
		if got := p.familiesWith(erasedText); !slices.Contains(got, "old/alerts") || p.count("visits", erasedText) != 1 {
			t.Errorf("the shop has lost its baseline or its count, and is only in %q", got)
		}
	})
}
