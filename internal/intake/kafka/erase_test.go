package kafka

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/crossfade/crossfade/internal/erasure"
	"github.com/crossfade/crossfade/internal/intake/ingest"
	"github.com/crossfade/crossfade/internal/intake/kafka/wire"
)

const secret = "secret"

func erasing(userID string) *erasure.List {
	list := erasure.NewList([]byte("key"))
	return list.With(erasure.Segment{Through: time.Now().UnixMicro(), Hashes: []erasure.Hash{list.HashUser(userID)}})
}

func (s *site) holder() Holder { return Holder{Config: s.config, Log: s.admin.log} }

// write puts messages in the dead-letter topic. Each goes alone, so that a partition that is not ready yet doubles none in the others.
func (s *site) write(messages ...message) {
	for _, m := range messages {
		s.await("the write", func() bool { return s.admin.produce(s.Context(), s.config.DeadLetterTopic, []message{m}) == nil })
	}
}

func (s *site) letter(offset int64, key, value string) message {
	r := wire.Record{Offset: offset, Time: time.UnixMilli(1367515779000), Key: []byte(key), Value: []byte(value)}
	return letterFor(wire.TopicPartition{Topic: s.topic}, &r, errors.New("why"))
}

// records counts the records of the dead-letter topic, and those with the secret.
func (s *site) records() (all, secrets int) {
	ranges, err := s.admin.deadLetterRanges(s.Context())
	s.must(err)
	s.must(s.admin.scan(s.Context(), ranges, func(_ wire.Partition, r *wire.Record) error {
		all++
		if bytes.Contains(r.Value, []byte(secret)) {
			secrets++
		}
		return nil
	}))
	return all, secrets
}

func (s *site) sortedLetters() []DeadLetter {
	return slices.SortedFunc(slices.Values(s.letters(true)), func(a, b DeadLetter) int { return strings.Compare(*a.Value, *b.Value) })
}

func TestErasureRemovesJustTheUsersLetters(t *testing.T) {
	s := newSite(t)
	s.create(1, nil)
	s.must(s.admin.createTopic(t.Context(), s.config.DeadLetterTopic, 3, 1, nil))
	large := func(offset int64, key, user, fill string) []message {
		return split(s.letter(offset, key, fmt.Sprintf(`{"user_id":%q,"time":"x","text":%q}`, user, strings.Repeat(fill, 2*partBytes/len(fill)))))
	}
	s.write(
		s.letter(0, "gone", secret),
		s.letter(1, "", `{"user_id":"gone","time":"secret"}`),
		s.letter(2, "", `{"user_id":"gone","text":"secret, and replayed"}`),
		s.letter(3, "gone", `{"user_id":"kept","time":"x"}`),
		s.letter(4, "", `{"user_id":"kept","text":"replayed"}`),
		s.letter(5, "", "unreadable"), s.letter(5, "", "unreadable"),
		message{key: []byte("gone"), value: []byte("a foreign secret")},
		message{key: []byte("kept"), value: []byte(`{"type":"foreign"}`)},
	)
	s.write(slices.Concat(large(6, "", "gone", secret), large(7, "", "kept", "x"), large(8, "gone", "gone", secret)[:2])...)
	pipeline := ingest.New(newStore(), s.admin.log)
	defer pipeline.Close()
	replay := func(want ReplayResult) {
		t.Helper()
		if got, err := s.admin.Replay(t.Context(), pipeline); err != nil || got != want {
			t.Fatalf("a replay gave %+v and %v, want %+v", got, err, want)
		}
	}
	replay(ReplayResult{Replayed: 2, StillBad: 8})
	found := 0
	s.must(s.holder().Find(t.Context(), []string{"gone"}, func(held erasure.Held) error {
		found++
		if held.UserID != "gone" || !bytes.Contains(held.Content, []byte(secret)) {
			t.Errorf("found %.200s", held.Content)
		}
		return nil
	}))
	list := erasing("gone")
	later := wire.Record{Offset: 9, Time: time.Now().Add(time.Minute), Key: []byte("gone"), Value: []byte(`{"time":"later"}`)}
	m := letterFor(wire.TopicPartition{Topic: s.topic}, &later, errors.New("why"))
	m.time = later.Time
	s.write(m)
	want := slices.DeleteFunc(s.sortedLetters(), func(l DeadLetter) bool { return strings.Contains(*l.Value, secret) })
	expect := func(when string) {
		t.Helper()
		if diff := cmp.Diff(want, s.sortedLetters()); diff != "" || len(want) != 6 {
			t.Fatalf("%s, of %d letters: %.2000s", when, len(want), diff)
		}
	}
	s.admin.Heed(func(context.Context) (*erasure.List, error) { return list, nil })
	expect("while they are only hidden")

	// An erasure that is killed before it deletes.
	stock, err := s.admin.takeStock(t.Context(), list)
	s.must(err)
	for p := range stock.ranges {
		s.must(s.admin.copyForward(t.Context(), p, stock))
	}
	expect("after the copying")
	s.admin.Heed(nil)

	var log bytes.Buffer
	s.admin.log = slog.New(slog.NewTextHandler(&log, nil))
	for _, want := range []int64{6, 0} {
		if removed, err := s.holder().Erase(t.Context(), list, nil); err != nil || removed != want || found != 5 {
			t.Fatalf("found %d, removed %d and not %d: %v", found, removed, want, err)
		}
	}
	expect("after the erasure")
	// Five letters, three parts, the replay's note, and the erasure's in each partition.
	if all, secrets := s.records(); all != 12 || secrets > 0 || log.Len() > 0 {
		t.Errorf("%d of %d records have the secret; the log has %q", secrets, all, log.String())
	}
	replay(ReplayResult{StillBad: 5})
	if count, err := s.holder().Unreadable(t.Context()); err != nil || count != 1 {
		t.Errorf("%d letters are unreadable: %v", count, err)
	}

	for _, erased := range []bool{true, false} {
		stock, err = s.admin.takeStock(t.Context(), list)
		s.must(err)
		if stock.needsRewrite(time.Now()) || stock.needsRewrite(time.Now().Add(2*segmentAge)) != erased {
			t.Fatalf("the last rewrite erased letters: %t; got %+v", erased, stock)
		}
		s.must(s.admin.rewrite(t.Context(), stock))
	}
	expect("after further copies")
}

func TestErasureBesideATrackerAndAReader(t *testing.T) {
	s := readySite(t, 1)
	var padding strings.Builder
	for padding.Len() < 2*partBytes {
		padding.WriteString(rand.Text())
	}
	for i := range int64(6) { // more than one fetch
		s.write(s.letter(i, "kept", fmt.Sprint(i, padding.String())))
	}
	parts := split(s.letter(6, "kept", padding.String()))
	s.write(s.letter(7, "gone", secret), parts[0])
	stock, err := s.admin.takeStock(t.Context(), erasing("gone"))
	s.must(err)
	s.write(parts[1], s.letter(8, "kept", "meanwhile"))

	var offsets []int64
	s.must(s.admin.DeadLetters(t.Context(), true, func(l DeadLetter) error {
		if offsets = append(offsets, l.Offset); len(offsets) == 1 {
			s.must(s.admin.rewrite(t.Context(), stock))
			s.write(parts[2:]...)
		}
		return nil
	}))
	if slices.Sort(offsets); !slices.Equal(offsets, []int64{0, 1, 2, 3, 4, 5, 6, 8}) {
		t.Errorf("the reader got %v", offsets)
	}
}

func TestAnErasedUsersRecordBecomesNoLetter(t *testing.T) {
	s := readySite(t, 1)
	s.put(0, message{key: []byte("gone"), value: []byte(secret)}, message{value: []byte(`{"user_id":"gone","time":"secret"}`)},
		message{key: []byte("kept"), value: []byte("bad")})
	list := erasing("gone")
	s.put(0, message{key: []byte("gone"), value: []byte("later"), time: time.Now().Add(time.Minute)})
	member := s.start(newStore(), func(c *Client) { c.Heed(func(context.Context) (*erasure.List, error) { return list, nil }) })
	member.awaitOffsets(4)
	if all, secrets := s.records(); all != 2 || secrets > 0 || member.Dropped() != 2 {
		t.Errorf("%d of %d letters have the secret, and %d were dropped", secrets, all, member.Dropped())
	}
	if s.admin.wire.LacksDelete(t.Context(), s.config.DeadLetterTopic) {
		t.Error("an account with every right lacks one")
	}
}
