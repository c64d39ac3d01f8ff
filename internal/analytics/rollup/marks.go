package rollup

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/crossfade/crossfade/repository/driver"
)

// marks says which times need computing again, by a rollup's ID or an indexID, and then by key.
type marks map[string]map[string]spans

// indexID stands for every rollup of an index. So a writer that cannot read the catalog can still leave marks.
func indexID(index string) string { return "index/" + index }

func (m marks) add(id, key string, more ...span) {
	if m[id] == nil {
		m[id] = map[string]spans{}
	}
	m[id][key] = append(m[id][key], more...)
}

// of returns a copy of the marks that concern a rollup, merged.
func (m marks) of(r *rollup) map[string]spans {
	own := map[string]spans{}
	for _, id := range []string{r.ID, indexID(r.Index)} {
		for key, list := range m[id] {
			own[key] = slices.Concat(own[key], list).merged()
		}
	}
	return own
}

// cells returns the stored form: few values, each well within a table's limit.
func (m marks) cells(made time.Time) (cells []driver.Cell) {
	const cellBytes, spanBytes = 256 << 10, 19
	part, size := marks{}, 0
	for id, keys := range m {
		for key, list := range keys {
			list = list.merged()
			part.add(id, key, list...)
			if size += len(key) + spanBytes*len(list); size >= cellBytes {
				cells = append(cells, driver.Cell{Field: markField(made), Value: encode(&part)})
				part, size = marks{}, 0
			}
		}
	}
	if size > 0 {
		cells = append(cells, driver.Cell{Field: markField(made), Value: encode(&part)})
	}
	return cells
}

func shardOf(key string) shards { return 1 << (xxhash.Sum64String(key) % 64) }

type spans []span

// maxSpans keeps the marks of a series within a fixed size, however much was written.
const maxSpans = 256

// merged sorts the spans in place and joins those that touch. While there are too many, it joins ever more distant ones.
func (list spans) merged() spans {
	slices.SortFunc(list, func(a, b span) int { return cmp.Compare(a.From, b.From) })
	for gap := int64(0); gap == 0 || len(list) > maxSpans; gap = 2*gap + 1 {
		joined := list[:0]
		for _, s := range list {
			if last := len(joined) - 1; last >= 0 && s.From <= joined[last].To+gap {
				joined[last].To = max(joined[last].To, s.To)
			} else {
				joined = append(joined, s)
			}
		}
		list = joined
	}
	return list
}

// overlap reports whether any of the merged spans overlaps s.
func (list spans) overlap(s span) bool {
	i := sort.Search(len(list), func(i int) bool { return list[i].To > s.From })
	return i < len(list) && list[i].From < s.To
}

// before returns a copy of the merged spans, cut off at t.
func (list spans) before(t int64) spans {
	list = slices.Clone(list[:sort.Search(len(list), func(i int) bool { return list[i].From >= t })])
	if last := len(list) - 1; last >= 0 {
		list[last].To = min(list[last].To, t)
	}
	return list
}
