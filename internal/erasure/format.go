package erasure

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/crossfade/crossfade/repository/driver"
)

// A stored segment is the format, flags, Through, the hashes and a checksum.
// The first segment of a list holds the secret key in place of hashes.
const (
	segmentFormat = 1
	headerBytes   = 10
	hashBytes     = len(Hash{})
	keyBytes      = 32
	// maxStoredHashes bounds a cell, and so the memory for a page of cells.
	maxStoredHashes = 1024
)

const (
	flagSuppress = 1 << iota
	flagUnsuppress
	flagKey
)

var errDamaged = errors.New("a segment is damaged")

// EncodeNewKey returns the stored form of a list's first segment.
func EncodeNewKey() []byte {
	key := make([]byte, keyBytes)
	rand.Read(key)
	return seal(append(header(flagKey, 0), key...))
}

// Encode returns the stored form of a segment. A long one is stored as several.
func (s Segment) Encode() (stored [][]byte) {
	var flags byte
	if s.Suppress {
		flags |= flagSuppress
	}
	if s.Unsuppress {
		flags |= flagUnsuppress
	}
	for some := range slices.Chunk(s.Hashes, maxStoredHashes) {
		value := header(flags, s.Through)
		for _, h := range some {
			value = append(value, h[:]...)
		}
		stored = append(stored, seal(value))
	}
	return stored
}

func header(flags byte, through int64) []byte {
	return binary.BigEndian.AppendUint64([]byte{segmentFormat, flags}, uint64(through))
}

func seal(value []byte) []byte {
	return binary.BigEndian.AppendUint32(value, crc32.ChecksumIEEE(value))
}

// CheckStored returns nil if a value is an intact segment that this release can read.
func CheckStored(value []byte) error {
	end := len(value) - crc32.Size
	switch {
	case len(value) > 0 && value[0] > segmentFormat:
		return fmt.Errorf("%w: a segment has format %d, so upgrade Crossfade", driver.ErrNewerFormat, value[0])
	case end < headerBytes || crc32.ChecksumIEEE(value[:end]) != binary.BigEndian.Uint32(value[end:]):
		return errDamaged
	}
	return nil
}

// WithStored is With for stored segments that have passed CheckStored. The list is nil before its first segment.
func (l *List) WithStored(stored [][]byte) (*List, error) {
	segments := make([]Segment, len(stored))
	for i, value := range stored {
		flags, body := value[1], value[headerBytes:len(value)-crc32.Size]
		if (flags&flagKey != 0) != (l == nil) {
			return nil, errors.New("its key is out of place")
		}
		if l == nil {
			l = NewList(slices.Clone(body))
			continue
		}
		hashes := make([]Hash, len(body)/hashBytes)
		for j := range hashes {
			hashes[j] = Hash(body[j*hashBytes:])
		}
		segments[i] = Segment{int64(binary.BigEndian.Uint64(value[2:])), flags&flagSuppress != 0, flags&flagUnsuppress != 0, hashes}
	}
	return l.With(segments...), nil
}
