package cassandra

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/driver"
)

// tooManyTombstones is past the server's tombstone_failure_threshold.
const tooManyTombstones = 101_000

// expire writes rows that last for a second. Their times are a second apart, back from the given one.
func expire(t *testing.T, s *Store, partition driver.Partition, newest int64, rows int) {
	t.Helper()
	keys := make([][]byte, rows)
	for i := range keys {
		keys[i] = appendKey(nil, partition, events.Key{Time: newest - int64(i)*1e6, ID: "expired", UserID: "robot", Version: 1})
	}
	stored := appendPartition(nil, partition, 0)
	for some := range slices.Chunk(keys, 1000) {
		must(t, sessionOf(t, s).query(t.Context(), stored, tableOf(partition).putExpiring.listed, 1, stored, some).Exec())
	}
}

// scanIDs goes on from a cursor, and also says whether the span had to be split.
func scanIDs(t *testing.T, s *Store, span driver.Span, cursor []byte) (ids []string, split bool) {
	t.Helper()
	for more := true; more; more = cursor != nil {
		page, err := s.Scan(t.Context(), span, cursor)
		must(t, err)
		for _, entry := range page.Entries {
			ids = append(ids, entry.Key.ID)
		}
		cursor = page.Next
		at, err := parseCursor(span, cursor)
		must(t, err)
		split = split || len(at.Regions) > 1
	}
	return ids, split
}

func TestExpiredRowsFailNoScanOrRead(t *testing.T) {
	s := open(t, Options{Hosts: testenv.Cassandra(t), Keyspace: testenv.Name()})
	must(t, s.Init(t.Context()))
	t.Cleanup(func() { must(t, drop(open(t, s.options))) })

	// The robot's expired rows lie in one partition, between live ones. The lookups' are spread over many.
	robot := driver.History("robot")
	var batch driver.Batch
	var recent, all []string
	cutoff := time.Now().UnixMicro()
	add := func(user string, at int64) {
		row := driver.NewRow(&events.Event{ID: fmt.Sprint(len(all)), UserID: user, Time: time.UnixMicro(at), Version: 1, Type: "click"})
		batch.Entries = append(batch.Entries,
			driver.Entry{Partition: driver.History(user), Row: &row},
			driver.Entry{Partition: driver.Lookup("shop", fmt.Sprint(len(all)%7)), Row: &row})
		all = append(all, row.Key.ID)
		if at >= cutoff {
			recent = append(recent, row.Key.ID)
		}
	}
	const robotsRecent, robotsOld = 1500, 20
	for i := range int64(robotsRecent) {
		add("robot", cutoff+robotsRecent-1-i)
	}
	for i := range int64(robotsOld) {
		add("robot", cutoff-1-i*10_000e6)
	}
	for i := range 300 {
		add(fmt.Sprint("u", i), cutoff+int64(i))
	}
	must(t, s.Put(t.Context(), batch))
	expire(t, s, robot, cutoff-1e6, tooManyTombstones)
	for i := range 100 {
		expire(t, s, driver.Lookup("click", fmt.Sprint(i)), cutoff-1e6, tooManyTombstones/50)
	}
	testenv.AwaitNoError(t, func() error {
		slice, err := s.Read(t.Context(), driver.Lookup("click", "99"), driver.Everything(1))
		if len(slice.Rows) > 0 {
			return errors.New("the last rows have not expired")
		}
		return err
	})

	expect := func(what string, got, want []string) {
		t.Helper()
		if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
			t.Errorf("%s met %d rows, want these %d once each", what, len(got), len(want))
		}
	}
	spans, err := s.Split(t.Context(), 1)
	must(t, err)
	for _, span := range spans {
		got, split := scanIDs(t, s, span, nil)
		expect("a scan of "+span.Table, got, all)
		if !split {
			t.Errorf("%s has too few tombstones for this test", span.Table)
		}

		span.Since = cutoff
		got, split = scanIDs(t, s, span, nil)
		expect("a scan since the cutoff of "+span.Table, got, recent)
		if split {
			t.Errorf("a scan since the cutoff read the expired rows of %s", span.Table)
		}
	}

	// A checkpoint of release 0.1.0 has only the paging state.
	histories := spans[0]
	histories.PageBytes = driver.PageBytes / 512
	first, err := s.Scan(t.Context(), histories, nil)
	must(t, err)
	at, err := parseCursor(histories, first.Next)
	must(t, err)
	got, _ := scanIDs(t, s, spans[0], append(binary.BigEndian.AppendUint64(nil, scanPageRows<<32), at.Regions[0].State...))
	for _, entry := range first.Entries {
		got = append(got, entry.Key.ID)
	}
	expect("a scan from an old cursor", got, all)

	slice, err := s.Read(t.Context(), robot, driver.Everything(10_000))
	must(t, err)
	got = nil
	for _, row := range slice.Rows {
		got = append(got, row.Key.ID)
	}
	if !slices.Equal(got, all[:robotsRecent+robotsOld]) || slice.More {
		t.Errorf("the history has %d of %d rows, or another order", len(got), robotsRecent+robotsOld)
	}
}

func TestSplitsCoverTheWholeOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 20 {
		whole := region{After: math.MinInt64, Through: math.MaxInt64, Keys: allKeys}
		for range 60 {
			parts := whole.split()
			after, before := whole.After, whole.Keys.Before
			byKeys := parts[0].Through == whole.Through
			for _, part := range parts {
				if part.After != after || part.After >= part.Through || !bytes.Equal(part.Keys.Before, before) || part.Keys.isEmpty() {
					t.Fatalf("%+v splits into %+v", whole, parts)
				}
				if byKeys {
					before = part.Keys.From
				} else {
					after = part.Through
				}
			}
			if last := parts[len(parts)-1]; last.Through != whole.Through || !bytes.Equal(last.Keys.From, whole.Keys.From) {
				t.Fatalf("%+v splits into %+v", whole, parts)
			}
			whole = parts[random.IntN(len(parts))]
		}
	}
}
