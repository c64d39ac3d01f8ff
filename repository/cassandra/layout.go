package cassandra

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

func tableOf(p driver.Partition) *entryTable {
	if p.IsHistory() {
		return eventsTable
	}
	return lookupsTable
}

// bucketWidth is a number of microseconds, or zero where there are no buckets.
type bucketWidth int64

func (s *Store) widthOf(p driver.Partition) bucketWidth {
	if p.IsHistory() {
		return 0
	}
	return bucketWidth(s.options.Buckets[p.Index].Microseconds())
}

// start returns the first microsecond of the bucket that holds time, or that holds the nearest time an event can have.
func (w bucketWidth) start(time int64) int64 {
	time = min(max(time, minTime), maxTime)
	offset := time % int64(w)
	if offset < 0 {
		offset += int64(w)
	}
	return time - offset
}

var minTime, maxTime = events.MinTime.UnixMicro(), events.MaxTime.UnixMicro()

// appendPartition adds a partition key without its bucket. That is also the key of its list of buckets.
// It is one blob, which costs the server less than several columns.
func appendPartition(b []byte, p driver.Partition, width bucketWidth) []byte {
	if !p.IsHistory() {
		b = append(append(b, byte(len(p.Index))), p.Index...)
		b = binary.AppendUvarint(b, uint64(width))
	}
	return append(b, p.Value...)
}

const bucketBytes = 8

// appendBucket ends a partition key so that later buckets sort first, which is the order a query with IN returns.
func appendBucket(b []byte, start int64) []byte {
	return binary.BigEndian.AppendUint64(b, uint64(start)^math.MaxInt64)
}

// appendPlace adds the key of the partition where an entry belongs.
func appendPlace(b []byte, entry driver.Entry, width bucketWidth) []byte {
	b = appendPartition(b, entry.Partition, width)
	if width > 0 {
		b = appendBucket(b, width.start(entry.Key.Time))
	}
	return b
}

// parseLookup is the inverse of appendPlace for a lookup.
func parseLookup(b []byte) (p driver.Partition, ok bool) {
	if len(b) == 0 || b[0] == 0 || len(b) <= 1+int(b[0]) {
		return p, false
	}
	index, rest := b[1:1+int(b[0])], b[1+int(b[0]):]
	width, start := binary.Uvarint(rest)
	end := len(rest)
	if width > 0 {
		end -= bucketBytes
	}
	if start <= 0 || end <= start {
		return p, false
	}
	return driver.Partition{Index: string(index), Value: string(rest[start:end])}, true
}

// appendKey adds a clustering key. In a history it leaves out the user, who is the partition.
func appendKey(b []byte, p driver.Partition, key events.Key) []byte {
	if p.IsHistory() {
		key = driver.BoundIn(p.Value, key)
		key.UserID = ""
	}
	return key.Append(b)
}

// cutKey is the inverse of appendKey, and returns the body that follows, if any.
func cutKey(b []byte, p driver.Partition) (events.Key, []byte, error) {
	key, body, err := events.CutKey(b)
	if p.IsHistory() {
		key.UserID = p.Value
	}
	return key, body, err
}

// ttlSlack keeps a row past its retention, so that readers hide it before it expires even if clocks differ.
const ttlSlack = int64(time.Hour / time.Second)

// lastExpiry is a day short of the last second at which a stock server lets a TTL end.
var lastExpiry = time.Date(2038, 1, 18, 0, 0, 0, 0, time.UTC).Unix()

// ttlUntil returns a TTL that ends at the given Unix second, or zero, which is for ever, if the server would refuse it.
func ttlUntil(now, end int64) int32 {
	if end > lastExpiry {
		return 0
	}
	return int32(end - now)
}

// entryTTL returns the TTL of an entry whose time is given in Unix microseconds. One that has expired gets the slack.
func entryTTL(now, eventTime int64, retention time.Duration) int32 {
	if retention <= 0 {
		return 0
	}
	return ttlUntil(now, max(eventTime/1e6+seconds(retention), now)+ttlSlack)
}

// listingTTL outlasts the TTL of any entry in a bucket that ends at the given Unix microsecond.
func listingTTL(now, bucketEnd int64, retention time.Duration) int32 {
	last := entryTTL(now, bucketEnd, retention)
	if last == 0 {
		return 0
	}
	return ttlUntil(now, now+int64(last)+ttlSlack)
}

// cellTTL adds a second because the server counts from the start of the current one.
func cellTTL(ttl time.Duration) int32 {
	if ttl == 0 {
		return 0
	}
	now := time.Now().Unix()
	return ttlUntil(now, now+seconds(max(ttl, 0))+1)
}

// seconds rounds up.
func seconds(d time.Duration) int64 {
	return int64(d/time.Second + min(d%time.Second, 1))
}
