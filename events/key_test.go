package events

import (
	"bytes"
	"encoding/hex"
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

// randomKey draws from a few edge values, so that keys often tie on their first fields.
func randomKey(r *rand.Rand) Key {
	texts := []string{"", "\x00", "a", "a\x00", "a\x00b", "ab", "B", "é", "\U0010FFFF"}
	return Key{
		Time:    pick[int64](r, math.MinInt64, -1, 0, 1, math.MaxInt64),
		ID:      pick(r, texts...),
		UserID:  pick(r, texts...),
		Version: pick[int64](r, 0, 1, 255, 256, 65536, math.MaxInt64-1),
		Marker:  pick(r, false, true),
		Digest:  pick(r, 0, 1, 1<<63, math.MaxUint64, r.Uint64()),
	}
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func TestKeyOrderIsByteOrder(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 100_000 {
		a, b := randomKey(r), randomKey(r)
		if r.IntN(2) == 0 {
			b.Time, b.ID, b.UserID = a.Time, a.ID, a.UserID
		}
		if got, want := a.Compare(b), bytes.Compare(a.Append(nil), b.Append(nil)); got != want {
			t.Fatalf("%+v against %+v is %d, but %d as bytes", a, b, got, want)
		}
		if parsed, err := ParseKey(a.Append(nil)); err != nil || parsed != a {
			t.Fatalf("%+v came back as %+v, %v", a, parsed, err)
		}
		if next := a.Next(); a.Compare(next) >= 0 || a.Compare(b) < 0 && b.Compare(next) < 0 {
			t.Fatalf("%+v is not next after %+v, given %+v", next, a, b)
		}
		if a.Floor().Compare(a) > 0 {
			t.Fatalf("%+v is below its floor", a)
		}
	}
}

func TestStoredKeyNeverChanges(t *testing.T) {
	e := Event{ID: "e", UserID: "u", Time: time.UnixMicro(1), Type: "t", Version: 258, Retracted: true, Attributes: StoredAttributes(`{"a":1}`)}
	if got := hex.EncodeToString(e.Key().Append(nil)); got != "8000000000000001"+"6600"+"7600"+"020102"+"00"+"6aa05e74a6a39bc1" {
		t.Errorf("got %s", got)
	}
}

func TestDigestCoversEachPart(t *testing.T) {
	seen := map[uint64]bool{
		Digest("t", false, Attributes{}):                           true,
		Digest("u", false, Attributes{}):                           true,
		Digest("t", true, Attributes{}):                            true,
		Digest("t", false, StoredAttributes(`{"a":"ab","b":"c"}`)): true,
		Digest("t", false, StoredAttributes(`{"a":"a","b":"bc"}`)): true,
	}
	if len(seen) != 5 {
		t.Errorf("five contents gave %d digests", len(seen))
	}
}

func FuzzParseKey(f *testing.F) {
	f.Add(Key{Time: 1, ID: "e", UserID: "u", Version: 258, Marker: true, Digest: 9}.Append(nil))
	f.Add(Key{}.Append(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		if key, err := ParseKey(data); err == nil && !bytes.Equal(key.Append(nil), data) {
			t.Fatalf("%x was read as %+v", data, key)
		}
	})
}
