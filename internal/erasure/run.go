package erasure

import (
	"math"
	"slices"
)

const (
	// maxRunEntries bounds a merge, which holds its runs twice.
	maxRunEntries  = 1 << 16
	maxRunSegments = math.MaxUint16 + 1
	bucketEntries  = 4
)

// run is a hash table of some consecutive segments. It never changes, so lists share it.
type run struct {
	segments []rule
	// entries are ordered by bucket, and within that by segment.
	entries entries
	// starts holds where each bucket begins, and where the last one ends.
	starts []uint32
}

// rule is a Segment without its hashes.
type rule struct {
	through              int64
	suppress, unsuppress bool
}

func (r *run) bucketOf(h Hash) int { return h.slot(len(r.starts) - 1) }

// bucket returns the indexes between which a hash's entries lie.
func (r *run) bucket(h Hash) (from, before int) {
	i := r.bucketOf(h)
	return int(r.starts[i]), int(r.starts[i+1])
}

// appendRun adds a run of the segments. It takes in the last runs while they are not over twice as long, so there are few.
func appendRun(runs []run, segments []Segment) []run {
	hashes, rules := 0, len(segments)
	for _, s := range segments {
		hashes += len(s.Hashes)
	}
	if hashes == 0 {
		return runs
	}
	kept := len(runs)
	for ; kept > 0; kept-- {
		last := runs[kept-1]
		if last.entries.len() > 2*hashes || hashes+last.entries.len() > maxRunEntries || rules+len(last.segments) > maxRunSegments {
			break
		}
		hashes, rules = hashes+last.entries.len(), rules+len(last.segments)
	}
	merged := run{segments: make([]rule, 0, rules), entries: newEntries(hashes), starts: make([]uint32, hashes/bucketEntries+2)}
	merged.fill(runs[kept:], segments)
	return slices.Replace(runs, kept, len(runs), merged)
}

// fill is a counting sort.
func (r *run) fill(older []run, segments []Segment) {
	each := func(visit func(entry)) {
		r.segments = r.segments[:0]
		for _, o := range older {
			for i := range o.entries.len() {
				e := o.entries.at(i)
				visit(entry{e.hash, e.segment + uint16(len(r.segments))})
			}
			r.segments = append(r.segments, o.segments...)
		}
		for _, s := range segments {
			for _, h := range s.Hashes {
				visit(entry{h, uint16(len(r.segments))})
			}
			r.segments = append(r.segments, rule{s.Through, s.Suppress, s.Unsuppress})
		}
	}
	each(func(e entry) { r.starts[r.bucketOf(e.hash)+1]++ })
	for i := 1; i < len(r.starts); i++ {
		r.starts[i] += r.starts[i-1]
	}
	next := slices.Clone(r.starts)
	each(func(e entry) {
		bucket := r.bucketOf(e.hash)
		r.entries.set(int(next[bucket]), e)
		next[bucket]++
	})
}
