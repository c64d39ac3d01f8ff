package oldtable

import (
	"slices"
	"strings"
)

// In a pattern, * stands for any characters and ? for one. Letter case does not matter, since it does not on all servers.

// IsPattern reports whether a name may stand for several tables.
func IsPattern(name string) bool { return strings.ContainsAny(name, "*?") }

// Matches reports whether a pattern, or a plain name, stands for a table.
func Matches(pattern, table string) bool { return meet(pattern, table, false) }

// Overlap reports whether any name matches both patterns.
func Overlap(a, b string) bool { return meet(a, b, true) }

func meet(pattern, other string, otherIsPattern bool) bool {
	a, b := []rune(strings.ToLower(pattern)), []rune(strings.ToLower(other))
	inA := func(i int, wildcard rune) bool { return i < len(a) && a[i] == wildcard }
	inB := func(j int, wildcard rune) bool { return otherIsPattern && j < len(b) && b[j] == wildcard }
	// row[j] says whether a[i:] meets b[j:], and below[j] whether a[i+1:] does.
	row, below := make([]bool, len(b)+2), make([]bool, len(b)+2)
	for i := len(a); i >= 0; i-- {
		row, below = below, row
		for j := len(b); j >= 0; j-- {
			switch {
			case inA(i, '*') || inB(j, '*'): // it ends here, or takes in the other's next character
				row[j] = below[j] || row[j+1]
			case i == len(a) || j == len(b):
				row[j] = i == len(a) && j == len(b)
			default:
				row[j] = below[j+1] && (a[i] == b[j] || inA(i, '?') || inB(j, '?'))
			}
		}
	}
	return row[0]
}

// IsIgnored reports whether a table is Crossfade's own, or one that a list of patterns names.
func IsIgnored(ignore []string, table string) bool {
	return Matches("crossfade_*", table) || slices.ContainsFunc(ignore, func(pattern string) bool { return Matches(pattern, table) })
}

// toLike turns a pattern into one for LIKE, which matches at least the same names.
var toLike = strings.NewReplacer("*", "%", "?", "_", `\`, "_")
