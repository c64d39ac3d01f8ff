package cassandra

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/gocql/gocql"
	"github.com/vmihailenco/msgpack/v5"
	"golang.org/x/sync/errgroup"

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

// encodedRow is the body of the latest row, which its entries share. The body is head and tail.
type encodedRow struct {
	row        *driver.Row
	head, stub []byte // the stub is empty unless the body is large
	tail       string
	buffer     bytes.Buffer
}

func (e *encodedRow) of(row *driver.Row) *encodedRow {
	if row == e.row {
		return e
	}
	encoder := msgpack.GetEncoder()
	defer msgpack.PutEncoder(encoder)
	e.buffer.Reset()
	encoder.Reset(&e.buffer)
	encodeBody(encoder, row)
	size := e.buffer.Len()
	if size > maxPagedBytes {
		encodeStub(encoder, size)
	}
	e.row, e.tail = row, row.Attributes.JSON()
	e.head, e.stub = e.buffer.Bytes()[:size-len(e.tail)], e.buffer.Bytes()[size:]
	return e
}

func (e *encodedRow) size() int { return len(e.head) + len(e.tail) }

// bodyDecoder reads bodies without trusting the lengths in them, and without copying their text.
type bodyDecoder struct {
	reader  strings.Reader
	decoder msgpack.Decoder
}

// decode fills in the row's content, or returns the size that a stub announces. It leaves the row unchanged if the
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

// view is a column as it lies in the driver's page, which is not copied.
type view []byte

func (v *view) UnmarshalCQL(_ gocql.TypeInfo, data []byte) error {
	*v = data
	return nil
}

// rowReader turns the results of queries on one table into rows.
type rowReader struct {
	session  *session
	table    *entryTable
	maxBytes int

	partition, key, body view
	decoder              bodyDecoder

	rows  []driver.Row
	bytes int // of the rows' bodies, large ones included
	large []largeRow
}

// largeRow is a row whose body is yet to be fetched.
type largeRow struct {
	index          int
	partition, key []byte
}

func (r *rowReader) next(results *gocql.Iter) bool {
	return results.Scan(&r.partition, &r.key, &r.body)
}

// parse returns the row that next found, and the size of its body if that is yet to be fetched.
func (r *rowReader) parse(p driver.Partition) (row driver.Row, largeBytes int, err error) {
	var body []byte
	if row.Key, body, err = cutKey(r.key, p); err != nil {
		return row, 0, fmt.Errorf("table %s, partition 0x%x, a key of %d bytes: %w", r.table.name, r.partition, len(r.key), err)
	}
	if len(body) == 0 {
		body = r.body
	}
	largeBytes, err = r.decoder.decode(string(body), &row)
	return row, largeBytes, err
}

// keep adds a row that parse returned.
func (r *rowReader) keep(row driver.Row, largeBytes int) {
	if largeBytes > 0 {
		r.large = append(r.large, largeRow{len(r.rows), bytes.Clone(r.partition), bytes.Clone(r.key)})
	}
	r.rows = append(r.rows, row)
	r.bytes += len(r.key) + len(r.body) + largeBytes
}

func (r *rowReader) full() bool { return r.bytes >= r.maxBytes }

// wasRemoved reports whether a row was gone when its large body was fetched. With only its key it would count as damaged.
func wasRemoved(row driver.Row) bool { return row == driver.Row{} }

// fetchLarge fills in the rows that were stubs, and clears those that have been removed since.
func (r *rowReader) fetchLarge(ctx context.Context) error {
	if len(r.large) == 0 {
		return nil
	}
	return r.session.runSized(ctx, r.bytes, func(s *session) error { return r.fetchLargeOn(ctx, s) })
}

func (r *rowReader) fetchLargeOn(ctx context.Context, s *session) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for _, large := range r.large {
		group.Go(func() error {
			var body string
			err := s.query(ctx, large.partition, r.table.readLarge, large.partition, large.key).Scan(&body)
			if errors.Is(err, gocql.ErrNotFound) {
				r.rows[large.index] = driver.Row{}
				return nil
			}
			if err == nil {
				_, err = new(bodyDecoder).decode(body, &r.rows[large.index])
			}
			return err
		})
	}
	return group.Wait()
}

// query goes to a replica of partition, and fetches a further page only when it is needed.
func (s *session) query(ctx context.Context, partition []byte, statement string, args ...any) *gocql.Query {
	return s.Query(statement, args...).WithContext(ctx).RoutingKey(partition).Prefetch(0)
}
