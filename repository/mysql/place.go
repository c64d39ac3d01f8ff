package mysql

import (
	"bytes"
	"cmp"
	"strings"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// place is where an entry lies, or a bound between such places. In a history the partition is left empty.
type place struct {
	driver.Partition
	events.Key
}

func placeOf(entry driver.Entry) place {
	if entry.Partition.IsHistory() {
		return place{Key: entry.Key}
	}
	return place{entry.Partition, entry.Key}
}

// comparePlaces is the order of byValue for lookups, and that of byUser for histories.
func comparePlaces(a, b place) int {
	if a.IsHistory() && b.IsHistory() && a.UserID != b.UserID {
		return strings.Compare(a.UserID, b.UserID)
	}
	if a.Partition != b.Partition {
		return cmp.Or(strings.Compare(a.Index, b.Index), strings.Compare(a.Value, b.Value))
	}
	return a.Compare(b.Key)
}

// An entry of a lookup is the index, the value and the row's key. These keep texts of any bytes apart and in order.
const zero, escapedZero, endOfText = "\x00", "\x00\x01", "\x00\x00"

func appendPartition(b []byte, p driver.Partition) []byte {
	for _, text := range [...]string{p.Index, p.Value} {
		b = append(append(b, strings.ReplaceAll(text, zero, escapedZero)...), endOfText...)
	}
	return b
}

func (p *place) appendEntry(b []byte) []byte { return p.Append(appendPartition(b, p.Partition)) }

// cutPartition is the inverse of appendPartition.
func cutPartition(entry []byte) (p driver.Partition, key []byte, ok bool) {
	index, rest, _ := bytes.Cut(entry, []byte(endOfText))
	value, key, ok := bytes.Cut(rest, []byte(endOfText))
	unescape := func(text []byte) string { return strings.ReplaceAll(string(text), escapedZero, zero) }
	return driver.Partition{Index: unescape(index), Value: unescape(value)}, key, ok && len(index) > 0
}
