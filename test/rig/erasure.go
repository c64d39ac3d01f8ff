//go:build linux

package rig

import (
	"fmt"
	"regexp"
	"slices"
	"time"
)

// Receipt is the output of `tracker erase`.
type Receipt struct {
	ID     string `json:"id"`
	Stage  string `json:"stage"`
	Places []struct {
		Place          string
		Found, Removed int
	} `json:"places"`
}

// Erasures runs `tracker erasures list`. The newest comes first.
func (s *Site) Erasures() []Receipt {
	s.T.Helper()
	return Object[struct {
		Erasures []Receipt `json:"erasures"`
	}](s.Try("tracker erasures list --limit 10000 --json")).Erasures
}

// erasure covers a user's events up to some moment between the request and its answer.
type erasure struct {
	asked, answered time.Time
	mark            Mark // of the answer; 0 until then
}

// standing says what erasures have made of an event.
type standing int

const (
	untouched standing = iota
	inDoubt            // its erasure was under way when the read began, or at the event's time
	erased
)

// MayErase names the users that will be erased. Each of their new events gets a text of its own, which JudgeStored looks for.
func (l *Ledger) MayErase(users ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, user := range users {
		l.erasures[user] = nil
	}
}

// mayErase needs l.mu.
func (l *Ledger) mayErase(user string) bool {
	_, may := l.erasures[user]
	return may
}

func tagOf(id string) string { return "erasable " + id + "." }

var tags = regexp.MustCompile(`erasable e-\d+\.`)

// Erase notes that a user's erasure is about to be asked for. Reads that begin after answered is first called must show none of it.
func (l *Ledger) Erase(user string) (answered func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := &erasure{asked: instant(time.Now())}
	l.erasures[user] = append(l.erasures[user], e)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if e.mark == 0 {
			l.acks++
			l.answers++
			e.answered, e.mark = time.Now(), l.acks
		}
	}
}

// standingOf is for a read that began at a mark. It needs l.mu.
func (l *Ledger) standingOf(versions lineage, began Mark) standing {
	first, last := versions[0], versions[len(versions)-1] // no correction dates an event earlier
	result := untouched
	for _, e := range l.erasures[first.UserID] {
		switch {
		case e.mark != 0 && e.mark <= began && last.Time.Before(e.asked):
			return erased
		case e.mark == 0 || !first.Time.After(e.answered):
			result = inDoubt
		}
	}
	return result
}

// stillStored counts the versions that were acknowledged by a mark, and that no erasure can have removed.
func (l *Ledger) stillStored(by Mark) (count int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, versions := range l.events {
		if l.standingOf(*versions, l.acks) != untouched {
			continue
		}
		for _, v := range *versions {
			if v.ack != 0 && v.ack <= by {
				count++
			}
		}
	}
	return count
}

// JudgeStored returns an error unless a dump has none of the erased events, and all the other events of their users.
// It also counts the erased ones. Call it once all is acknowledged.
func (l *Ledger) JudgeStored(dump Dump) (gone int, err error) {
	found := dump.Find(tags)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, versions := range l.events {
		first := (*versions)[0]
		places := found[tagOf(first.ID)]
		switch standing := l.standingOf(*versions, l.acks); {
		case standing == erased && len(places) > 0:
			return 0, fmt.Errorf("in %v:\nresurrected: %+v was erased", places, first.Event)
		case standing == erased:
			gone++
		case standing == untouched && l.mayErase(first.UserID) && len(places) == 0:
			return 0, fmt.Errorf("in no table:\nlost: %+v", first.Event)
		}
	}
	return gone, nil
}

// Suppress notes that a buyer's erasure with --suppress is about to be asked for. The shop goes on changing that buyer's orders.
// Until answered is called, audits take no notice of them. From then on they must show none.
func (s *Shop) Suppress(buyer string) (answered func()) {
	set := func(to standing) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.standings[buyer] = to
	}
	set(inDoubt)
	return func() { set(erased) }
}

func (s *Shop) withoutDoubts(answer []Event) []Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(answer), func(e Event) bool { return s.standings[e.UserID] == inDoubt })
}
