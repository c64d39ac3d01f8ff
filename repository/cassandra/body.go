package cassandra

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/repository/driver"
)

// A body is the msgpack array [version, type, retracted, attributes]. Its size decides where it lies:
//
//   - Up to maxShortBytes it follows the key, in the clustering column. A row without cells costs the server
//     less to write and to scan, but its indexes repeat some clustering values, so those must stay short.
//   - Up to maxPagedBytes it is in the column body.
//   - Past that it is in the column large, and the stub [version, size] follows the key. Cassandra limits a page by
//     rows, so this is what bounds it in bytes.
const (
	bodyVersion   = 1
	bodyFields    = 4
	stubFields    = 2
	maxShortBytes = 512
	maxPagedBytes = 16 << 10
)

// encodeBody needs an encoder whose writer cannot fail.
func encodeBody(e *msgpack.Encoder, row *driver.Row) {
	_ = e.EncodeArrayLen(bodyFields)
	_ = e.EncodeInt(bodyVersion)
	_ = e.EncodeString(row.Type)
	_ = e.EncodeBool(row.Retracted)
	_ = e.EncodeString(row.Attributes.JSON())
}

// encodeStub needs an encoder whose writer cannot fail.
func encodeStub(e *msgpack.Encoder, size int) {
	_ = e.EncodeArrayLen(stubFields)
	_ = e.EncodeInt(bodyVersion)
	_ = e.EncodeInt(int64(size))
}

// bodyDecoder reads bodies without trusting the lengths in them, and without copying their text.
type bodyDecoder struct {
	reader  strings.Reader
	decoder msgpack.Decoder
}

// decode fills in the row's content, or returns the size that a stub announces. It leaves the row as it is if the
// body is damaged; the only error is a newer format.
func (d *bodyDecoder) decode(body string, row *driver.Row) (largeBytes int, err error) {
	d.reader.Reset(body)
	d.decoder.ResetReader(&d.reader)
	fields, err := d.decoder.DecodeArrayLen()
	if err != nil || fields < 1 {
		return 0, nil
	}
	version, err := d.decoder.DecodeInt64()
	switch {
	case err != nil || version < bodyVersion:
	case version > bodyVersion:
		return 0, fmt.Errorf("%w: an event has format %d, so upgrade Crossfade", driver.ErrNewerFormat, version)
	case fields == stubFields:
		if size, err := d.decoder.DecodeInt64(); err == nil && size > 0 {
			return int(min(size, driver.PageBytes)), nil
		}
	case fields == bodyFields:
		eventType, typeErr := d.text(body)
		retracted, retractedErr := d.decoder.DecodeBool()
		attributes, attributesErr := d.text(body)
		if errors.Join(typeErr, retractedErr, attributesErr) == nil && d.reader.Len() == 0 {
			row.Type, row.Retracted, row.Attributes = eventType, retracted, events.StoredAttributes(attributes)
		}
	}
	return 0, nil
}

func (d *bodyDecoder) text(body string) (string, error) {
	size, err := d.decoder.DecodeBytesLen()
	if err != nil || size < 0 || size > d.reader.Len() {
		return "", io.ErrUnexpectedEOF
	}
	rest := body[len(body)-d.reader.Len():]
	_, err = d.reader.Seek(int64(size), io.SeekCurrent)
	return rest[:size], err
}
