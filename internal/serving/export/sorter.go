package export

import (
	"bufio"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
)

// runBytes is how much is sorted in memory before it goes to the temporary file.
const runBytes = 64 << 20

// sorter sorts more records than memory holds.
type sorter struct {
	runBytes int
	pending  []record
	size     int

	file *os.File
	ends []int64 // of each sorted run in the file
}

func (s *sorter) add(records []record) error {
	for _, r := range records {
		s.size += 128 + len(r.Key.ID) + len(r.Key.UserID) + len(r.Type) + cap(r.Line)
	}
	s.pending = append(s.pending, records...)
	if s.size < s.runBytes {
		return nil
	}
	if err := s.spill(); err != nil {
		return fmt.Errorf("sort the export in %s (set TMPDIR to use another folder): %w", os.TempDir(), err)
	}
	return nil
}

func (s *sorter) sortPending() {
	slices.SortFunc(s.pending, func(a, b record) int { return a.compare(&b) })
}

func (s *sorter) spill() (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "crossfade-export-"); err != nil {
			return err
		}
		_ = os.Remove(s.file.Name()) // where the system allows it, even a kill then leaves nothing behind
	}
	s.sortPending()
	out := bufio.NewWriterSize(s.file, 1<<20)
	encoder := gob.NewEncoder(out)
	for i := range s.pending {
		if err := encoder.Encode(&s.pending[i]); err != nil {
			return err
		}
	}
	if err := out.Flush(); err != nil {
		return err
	}
	end, err := s.file.Seek(0, io.SeekCurrent)
	clear(s.pending)
	s.pending, s.size = s.pending[:0], 0
	s.ends = append(s.ends, end)
	return err
}

// source yields sorted records, and then nil.
type source func() (*record, error)

// each visits all records in order.
func (s *sorter) each(visit func(*record) error) error {
	s.sortPending()
	sources := []source{func() (next *record, _ error) {
		if len(s.pending) > 0 {
			next, s.pending = &s.pending[0], s.pending[1:]
		}
		return next, nil
	}}
	start := int64(0)
	for _, end := range s.ends {
		decoder := gob.NewDecoder(bufio.NewReaderSize(io.NewSectionReader(s.file, start, end-start), 16<<10))
		sources = append(sources, func() (*record, error) {
			var next record
			if err := decoder.Decode(&next); errors.Is(err, io.EOF) {
				return nil, nil
			} else if err != nil {
				return nil, err
			}
			return &next, nil
		})
		start = end
	}
	for next := merge(sources); ; {
		r, err := next()
		if err != nil || r == nil {
			return err
		}
		if err := visit(r); err != nil {
			return err
		}
	}
}

func merge(sources []source) source {
	if len(sources) == 1 {
		return sources[0]
	}
	halves := [2]source{merge(sources[:len(sources)/2]), merge(sources[len(sources)/2:])}
	var heads [2]*record
	var loaded [2]bool
	return func() (_ *record, err error) {
		for i := range heads {
			if !loaded[i] {
				if heads[i], err = halves[i](); err != nil {
					return nil, err
				}
			}
			loaded[i] = true
		}
		first := 0
		if heads[0] == nil || (heads[1] != nil && heads[1].compare(heads[0]) < 0) {
			first = 1
		}
		loaded[first] = heads[first] == nil
		return heads[first], nil
	}
}

func (s *sorter) close() {
	if s.file != nil {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
	}
}
