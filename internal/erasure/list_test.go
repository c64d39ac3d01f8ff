package erasure

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/crossfade/crossfade/events"
)

func TestAListAgreesWithAMap(t *testing.T) {
	type erased struct {
		through    int64
		suppressed bool
	}
	random := rand.New(rand.NewPCG(1, 2))
	anyKey := func() events.Key {
		return events.Key{UserID: fmt.Sprint("u", random.IntN(300)), Time: random.Int64N(120), ID: "e"}
	}
	list, users, later := NewList([]byte("key")), map[string]erased{}, map[events.Key]bool{}
	for range 100 {
		kind := random.IntN(4)
		segment := Segment{Through: random.Int64N(100), Suppress: kind == 0, Unsuppress: kind == 1}
		for range random.IntN(8) {
			key := anyKey()
			segment.Hashes = append(segment.Hashes, list.HashUser(key.UserID), list.HashEvent(key))
			user := users[key.UserID]
			users[key.UserID] = erased{max(user.through, segment.Through), segment.Suppress || (user.suppressed && !segment.Unsuppress)}
			later[key] = true
		}
		before, key := list, anyKey()
		covered := before.Covers(key)
		list = list.With(segment)
		if before.Covers(key) != covered {
			t.Fatal("an addition changed the earlier list")
		}
		for range 200 {
			key := anyKey()
			user, listed := users[key.UserID]
			if want := listed && (user.suppressed || key.Time <= user.through || later[key]); list.Covers(key) != want {
				t.Fatalf("after %d segments, Covers(%+v) is not %t", list.Len(), key, want)
			}
		}
	}
}

func TestHashesDependOnTheKey(t *testing.T) {
	if NewList([]byte("a")).HashUser("u") == NewList([]byte("b")).HashUser("u") {
		t.Error("two sites have the same hash for a user")
	}
}
