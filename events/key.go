package events

import (
	"cmp"
	"encoding/binary"
	"errors"
	"strings"
)

// Key identifies a stored row. Keys order by their fields as declared, text byte for byte.
// Readers go from the greatest key down, so the first row they meet of an event is the one that decides it.
type Key struct {
	Time    int64 // Unix microseconds
	ID      string
	UserID  string
	Version int64
	// Marker is set on a second copy of a row, which says that a higher version exists.
	Marker bool
	Digest uint64
}

// Compare returns -1, 0 or 1 as k is below, equal to or above other.
func (k Key) Compare(other Key) int {
	if k.Time != other.Time {
		return cmp.Compare(k.Time, other.Time)
	}
	return cmp.Or(
		strings.Compare(k.ID, other.ID),
		strings.Compare(k.UserID, other.UserID),
		cmp.Compare(k.Version, other.Version),
		cmp.Compare(k.markerByte(), other.markerByte()),
		cmp.Compare(k.Digest, other.Digest),
	)
}

// Floor returns a key just below every row with k's time, id and user.
func (k Key) Floor() Key { return Key{Time: k.Time, ID: k.ID, UserID: k.UserID} }

// Ceiling returns a key just above every key with the same time, id and user.
func (k Key) Ceiling() Key { return Key{Time: k.Time, ID: k.ID, UserID: k.UserID + "\x00"} }

// Next returns a key above k, with no stored key between the two.
func (k Key) Next() Key {
	k.Digest++
	if k.Digest != 0 {
		return k
	}
	if k.Marker {
		k.Version++
	}
	k.Marker = !k.Marker
	return k
}

func (k Key) markerByte() byte {
	if k.Marker {
		return 1
	}
	return 0
}

// Append adds k to b in an encoding whose byte order is the order of keys.
func (k Key) Append(b []byte) []byte {
	b = binary.BigEndian.AppendUint64(b, uint64(k.Time)^signBit)
	b = appendText(b, k.ID)
	b = appendText(b, k.UserID)
	b = appendVersion(b, k.Version)
	b = append(b, k.markerByte())
	return binary.BigEndian.AppendUint64(b, k.Digest)
}

const signBit = 1 << 63

// appendText adds one to each byte, which UTF-8 leaves room for, so that zero can end the text.
func appendText(b []byte, text string) []byte {
	start := len(b)
	b = append(b, text...)
	for i := start; i < len(b); i++ {
		b[i]++
	}
	return append(b, 0)
}

// appendVersion writes the number of significant bytes and then those bytes.
func appendVersion(b []byte, version int64) []byte {
	var full [8]byte
	binary.BigEndian.PutUint64(full[:], uint64(version))
	significant := full[:]
	for len(significant) > 0 && significant[0] == 0 {
		significant = significant[1:]
	}
	return append(append(b, byte(len(significant))), significant...)
}

// ErrBadKey is returned by ParseKey for bytes that Append did not write.
var ErrBadKey = errors.New("not an encoded event key")

// ParseKey is the inverse of Append. The key keeps no reference to b.
func ParseKey(b []byte) (Key, error) {
	k, rest, err := CutKey(b)
	if len(rest) > 0 {
		return Key{}, ErrBadKey
	}
	return k, err
}

// CutKey parses the key that b starts with. No key's encoding starts with another's, so what follows leaves the order alone.
func CutKey(b []byte) (k Key, rest []byte, err error) {
	if len(b) < 8 {
		return Key{}, nil, ErrBadKey
	}
	k = Key{Time: int64(binary.BigEndian.Uint64(b) ^ signBit)}
	k.ID, b = cutText(b[8:])
	k.UserID, b = cutText(b)
	if len(b) == 0 || b[0] > 8 || len(b) < 1+int(b[0])+1+8 {
		return Key{}, nil, ErrBadKey
	}
	version, rest := b[1:1+b[0]], b[1+b[0]:]
	for _, digit := range version {
		k.Version = k.Version<<8 | int64(digit)
	}
	if k.Version < 0 || rest[0] > 1 || (len(version) > 0 && version[0] == 0) {
		return Key{}, nil, ErrBadKey
	}
	k.Marker = rest[0] == 1
	k.Digest = binary.BigEndian.Uint64(rest[1:])
	return k, rest[1+8:], nil
}

// cutText returns no rest if the text has no end.
func cutText(b []byte) (text string, rest []byte) {
	var buffer [64]byte
	decoded := buffer[:0]
	for i, c := range b {
		if c == 0 {
			return string(decoded), b[i+1:]
		}
		decoded = append(decoded, c-1)
	}
	return "", nil
}
