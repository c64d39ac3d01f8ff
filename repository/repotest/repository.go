package repotest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/driver"
)

// RunRepository tests what readers and writers see of a store.
func RunRepository(t *testing.T, store driver.ReadWriter, notes driver.Table) {
	for name, test := range map[string]func(fixture){
		"events come back whole":                  fixture.whole,
		"ids compare byte for byte":               fixture.exactIDs,
		"pages, periods and types":                fixture.paging,
		"a correction moves an event":             fixture.correction,
		"a retraction hides an event":             fixture.retraction,
		"a correction arrives first":              fixture.earlyCorrection,
		"a retracted event is sent again":         fixture.resent,
		"types tell events apart":                 fixture.types,
		"the greater digest wins":                 fixture.equalVersions,
		"retention is one cut-off":                fixture.retention,
		"the largest fields and the oddest times": fixture.extremes,
		"bad requests are refused":                fixture.refusals,
	} {
		t.Run(name, func(t *testing.T) {
			test(fixture{t, repository.New(store, notes, Schema), store, notes, unique()})
		})
	}
}

// fixture's name serves as a user id and as an indexed value that no other test has.
type fixture struct {
	t     *testing.T
	repo  *repository.Repository
	store driver.ReadWriter
	notes driver.Table
	name  string
}

func (f fixture) write(list ...events.Event) {
	f.t.Helper()
	must(f.t, f.repo.Write(f.t.Context(), list))
}

// Pages returns every page of a lookup, or of a user's history if index is empty.
func Pages(t testing.TB, repo *repository.Repository, index, value string, q repository.Query) (list []events.Event) {
	t.Helper()
	for {
		var page repository.Page
		var err error
		if index == "" {
			page, err = repo.History(t.Context(), value, q)
		} else {
			page, err = repo.Lookup(t.Context(), index, value, q)
		}
		must(t, err)
		if q.Limit > 0 && len(page.Events) > q.Limit {
			t.Fatalf("a page of %d events with a limit of %d", len(page.Events), q.Limit)
		}
		list = append(list, page.Events...)
		q.Cursor = page.Next
		if q.Cursor == "" {
			return list
		}
	}
}

func (f fixture) expect(index, value string, q repository.Query, want ...events.Event) {
	f.t.Helper()
	if got := Pages(f.t, f.repo, index, value, q); !slices.Equal(got, want) {
		f.t.Fatalf("index %q, value %.40q, %+v:\n got %.2000s\nwant %.2000s", index, value, q, fmt.Sprint(got), fmt.Sprint(want))
	}
}

var latest, allVersions = repository.Query{}, repository.Query{AllVersions: true, Limit: 1}

func (f fixture) whole() {
	rich := Event(f.name, "rich", time.Microsecond,
		`{"click":%q,"campaign":%[1]q,"big":9007199254740993,"money":9999999999999999999.9999999999999999999,"text":"é\u0000😀'\\","deep":{"a":[15.0,null]}}`, f.name)
	bare := Event(f.name, "bare", 0, `{}`)
	f.write(rich, bare, rich)
	f.write(bare)
	f.expect("", f.name, allVersions, rich, bare)
	f.expect("click", f.name, latest, rich)
	f.expect("campaign", f.name, latest, rich)
	f.expect("click", f.name+"-absent", latest)
}

func (f fixture) exactIDs() {
	var list []events.Event
	for _, twin := range []string{"Bob", "bob", "bob ", "böb", "bob\x00b"} {
		list = append(list, Event(f.name+twin, "same", 0, `{"click":"%s%s"}`, f.name, strings.ReplaceAll(twin, "\x00", `\u0000`)))
	}
	again := Event(f.name+"Bob", "same", time.Second, `{}`)
	f.write(append(list, again)...)
	f.expect("", again.UserID, latest, again, list[0])
	for _, event := range list[1:] {
		f.expect("", event.UserID, latest, event)
		f.expect("click", event.UserID, latest, event)
	}
}

func (f fixture) paging() {
	var list, views []events.Event
	for i := 24; i >= 0; i-- {
		event := Event(f.name, fmt.Sprintf("%02d", i), time.Duration(i/2)*100*time.Hour, `{"campaign":%q}`, f.name)
		if i%6 == 0 {
			event.Type = "view"
			views = append(views, event)
		}
		list = append(list, event)
	}
	f.write(list...)
	for _, index := range []string{"", "campaign"} {
		for _, limit := range []int{1, 5, 25, 0} {
			f.expect(index, f.name, repository.Query{Limit: limit}, list...)
		}
		f.expect(index, f.name, repository.Query{Limit: 2, Type: "view"}, views...)
		f.expect(index, f.name, repository.Query{Limit: 3, From: list[10].Time, To: list[2].Time}, list[3:11]...)
		f.expect(index, f.name, repository.Query{From: Base, To: Base})
	}
	if page, err := f.repo.History(f.t.Context(), f.name, repository.Query{Limit: len(list)}); err != nil || page.Next != "" || page.Store == "" {
		f.t.Fatalf("a full last page has next %q and store %q: %v", page.Next, page.Store, err)
	}
}

func (f fixture) correction() {
	first := Event(f.name, "e", 50*time.Hour, `{"campaign":"%sa","click":%[1]q}`, f.name)
	reused := Event(f.name, "e", 60*time.Hour, `{"campaign":"%sa"}`, f.name)
	second := Version(2, Event(f.name, "e", 0, `{"campaign":"%sb","click":%[1]q}`, f.name))
	third := Version(3, Event(f.name, "e", first.Time.Sub(Base), `{"campaign":"%sa"}`, f.name))
	f.write(first, reused)
	f.write(second)
	f.expect("", f.name, latest, second)
	f.expect("click", f.name, latest, second)
	f.expect("campaign", f.name+"a", latest)
	f.write(third)
	f.write(first, second)
	f.expect("", f.name, latest, third)
	f.expect("click", f.name, latest)
	f.expect("campaign", f.name+"a", latest, third)
	f.expect("campaign", f.name+"b", latest)
	f.expect("", f.name, allVersions, reused, third, first, second)
}

func (f fixture) retraction() {
	first := Event(f.name, "e", 0, `{"click":%q}`, f.name)
	retraction := Version(2, Event(f.name, "e", time.Hour, `{}`))
	retraction.Retracted = true
	f.write(first, retraction)
	f.expect("", f.name, latest)
	f.expect("click", f.name, latest)
	f.expect("", f.name, allVersions, retraction, first)
}

func (f fixture) earlyCorrection() {
	versions := func(id string) (first, second events.Event) {
		return Event(f.name, id, time.Hour, `{"click":%q}`, f.name), Version(2, Event(f.name, id, 0, `{}`))
	}
	firstA, secondA := versions("a")
	firstB, secondB := versions("b")
	firstC, secondC := versions("c")
	f.write(secondA, secondB, secondC)
	f.write(firstA)
	f.expect("click", f.name, latest)

	// Another process writes one first version before it has read the notes, and one after.
	f.repo = repository.New(f.store, f.notes, Schema)
	f.write(firstB)
	must(f.t, f.repo.Sweep(f.t.Context()))
	f.write(firstC)
	f.expect("click", f.name, latest)
	f.expect("", f.name, latest, secondC, secondB, secondA)
}

func (f fixture) equalVersions() {
	a, b := Event(f.name, "e", 0, `{"n":1}`), Event(f.name, "e", 0, `{"n":2}`)
	if a.Key().Digest < b.Key().Digest {
		a, b = b, a
	}
	f.write(a)
	f.write(b)
	f.expect("", f.name, repository.Query{Limit: 1}, a)
	f.expect("", f.name, allVersions, a, b)
}

// resent is an event with an id and no time, which gets another time whenever it comes.
func (f fixture) resent() {
	at := func(after time.Duration) events.Event { return Event(f.name, "e", after, `{"click":%q}`, f.name) }
	retraction := Version(2, Event(f.name, "e", time.Minute, `{}`))
	retraction.Retracted = true
	busy := repository.New(f.store, f.notes, Schema)
	many := make([]events.Event, 300)
	for i := range many {
		many[i] = Event(f.name+"-other", fmt.Sprint(i), 0, `{}`)
	}
	must(f.t, busy.Write(f.t.Context(), many))
	f.write(at(0))
	f.write(retraction)
	for i, repo := range []*repository.Repository{busy, f.repo, repository.New(f.store, f.notes, Schema)} {
		must(f.t, repo.Write(f.t.Context(), []events.Event{at(time.Duration(1+i) * time.Hour)}))
		f.expect("", f.name, latest)
		f.expect("click", f.name, latest)
	}
}

func (f fixture) types() {
	var all, want []events.Event
	for _, eventType := range []string{"click", "view", "view "} {
		for n := range 3 {
			event := Event(f.name, "e", 0, `{"campaign":%q,"n":%d}`, f.name, n)
			event.Type = eventType
			all = append(all, event)
		}
	}
	slices.SortFunc(all, func(a, b events.Event) int { return b.Key().Compare(a.Key()) })
	for _, event := range all {
		if !slices.ContainsFunc(want, func(e events.Event) bool { return e.Type == event.Type }) {
			want = append(want, event)
		}
	}
	older := Event(f.name, "older", -time.Hour, `{"campaign":%q}`, f.name)
	f.write(append(all, older)...)
	for _, index := range []string{"", "campaign"} {
		for _, limit := range []int{1, 2, 3, 0} {
			f.expect(index, f.name, repository.Query{Limit: limit}, append(want, older)...)
		}
		f.expect(index, f.name, repository.Query{Limit: 1, Type: want[2].Type, From: Base}, want[2])
	}
	correction := Version(2, Event(f.name, "e", 0, `{}`))
	f.write(correction)
	f.expect("", f.name, repository.Query{Limit: 1}, correction, older)
	f.expect("campaign", f.name, repository.Query{Limit: 1}, older)
}

func (f fixture) retention() {
	now := time.Now().Truncate(time.Second).Sub(Base)
	at := func(id string, after time.Duration) events.Event {
		return Event(f.name, id, now+after, `{"campaign":%q}`, f.name)
	}
	old, recent, future := at("old", -48*time.Hour), at("recent", -time.Hour), at("future", 54*365*24*time.Hour)
	f.write(old)
	f.repo.SetSchema(driver.Schema{Indexes: Schema.Indexes, Retention: 24 * time.Hour})
	f.write(recent, future, at("expired", -25*time.Hour))
	f.expect("", f.name, allVersions, future, recent)
	f.expect("campaign", f.name, repository.Query{From: old.Time}, future, recent)
}

func (f fixture) extremes() {
	pad := func(size int) string { return f.name + strings.Repeat("é", (size-len(f.name))/2) }
	user, value := pad(events.MaxIDBytes), pad(4000)
	widest := Event(user, user, 0, `{"click":%q,"campaign":%[1]q,"fill":%q}`, value, strings.Repeat("'", events.MaxAttributeBytes-9000))
	widest.Type, widest.Version, widest.Time = pad(events.MaxTypeBytes-1)+"x", 1<<63-1, events.MaxTime
	near := Event(user, "near", 0, `{"click":"%sx","campaign":%[1]q}`, value)
	near.Time = events.MinTime
	f.write(widest, near)
	f.expect("", user, repository.Query{Limit: 1}, widest, near)
	f.expect("click", value, latest, widest)
	f.expect("campaign", value, latest, widest, near)
}

func (f fixture) refusals() {
	ctx := f.t.Context()
	good := Event(f.name, "a", 0, `{}`)
	if err := f.repo.Write(ctx, []events.Event{good, Event("", "b", 0, `{}`)}); !errors.Is(err, driver.ErrInvalid) {
		f.t.Fatalf("an event with no user: %v", err)
	}
	f.expect("", f.name, latest)
	f.write(good, Event(f.name, "b", 0, `{}`))
	page, err := f.repo.History(ctx, f.name, repository.Query{Limit: 1})
	must(f.t, err)
	for _, q := range []repository.Query{{Cursor: page.Next}, {Cursor: "?"}, {Limit: -1}, {Limit: repository.MaxLimit + 1}, {From: Base.Add(1), To: Base}} {
		if _, err := f.repo.History(ctx, f.name+"-other", q); !errors.Is(err, driver.ErrInvalid) {
			f.t.Errorf("%+v: %v", q, err)
		}
	}
	if _, err := f.repo.Lookup(ctx, "colour", "red", latest); !errors.Is(err, repository.ErrUnknownIndex) {
		f.t.Errorf("an unknown index: %v", err)
	}
}
