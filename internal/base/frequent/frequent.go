// Package frequent finds the commonest keys of a stream in bounded memory, as Misra and Gries do.
package frequent

// Counts holds the keys that may be common.
type Counts[K comparable] map[K]int64

// Add counts a key, and keeps limit keys at most. A count falls short by at most one for each limit keys added.
// The map keeps the very key that was last added, so a string must not share its memory with anything large.
func (c Counts[K]) Add(key K, limit int) {
	c[key]++
	if len(c) <= limit {
		return
	}
	for other := range c {
		c[other]--
		if c[other] == 0 {
			delete(c, other)
		}
	}
}
