package config

import (
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

type pair struct{ key, value *yaml.Node }

// pairs returns a section's keys, each once, followed by those that it merges in with <<.
func (s *source) pairs(node *yaml.Node, at place) []pair {
	if isNull(node) {
		return nil
	}
	if node.Kind != yaml.MappingNode {
		s.errorAt(at, `expected "key: value" pairs, with a space after each colon`)
		return nil
	}
	var own, merged []pair
	lines := map[string]int{}
	for i := 0; i+1 < len(node.Content) && s.visit(at); i += 2 {
		p := pair{node.Content[i], node.Content[i+1]}
		here := place{at.key, p.key.Line}
		switch first := lines[p.key.Value]; {
		case p.key.Kind != yaml.ScalarNode:
			s.errorAt(here, "a key must be plain text")
		case p.key.Tag == "!!merge":
			merged = append(merged, s.merged(p.value, here)...)
		case first != 0:
			s.errorAt(here, "key %s is given twice, first on line %d", p.shownKey(), first)
		default:
			lines[p.key.Value] = p.key.Line
			own = append(own, p)
		}
	}
	for _, p := range merged {
		if lines[p.key.Value] == 0 && s.visit(at) {
			lines[p.key.Value] = p.key.Line
			own = append(own, p)
		}
	}
	return own
}

func (s *source) merged(value *yaml.Node, at place) (all []pair) {
	sections := []*yaml.Node{value}
	if value.Kind == yaml.SequenceNode {
		sections = value.Content
	}
	for _, section := range sections {
		if section, ok := s.resolve(section, at); ok {
			all = append(all, s.pairs(section, at)...)
		}
	}
	return all
}

var plainKey = regexp.MustCompile(`^[\w. -]{1,31}$`) // shorter than a token

// shownKey hides what may be a piece of a secret: inside { }, an unquoted comma turns the rest of a value into a key.
func (p pair) shownKey() string {
	if plainKey.MatchString(p.key.Value) && !isNull(p.value) {
		return p.key.Value
	}
	return "(not shown)"
}

func unknownKey(p pair, known []string) string {
	if best := nearest(p.key.Value, known); best != "" {
		return fmt.Sprintf("unknown key %q; did you mean %q?", p.key.Value, best)
	}
	return fmt.Sprintf("unknown key %s; the keys here are %s", p.shownKey(), strings.Join(known, ", "))
}

// nearest returns the known key that a few slips would turn into key, or "".
func nearest(key string, known []string) (best string) {
	if !plainKey.MatchString(key) {
		return ""
	}
	least := max(2, len(key)/3) + 1
	for _, candidate := range known {
		if distance := editDistance(strings.ToLower(key), candidate); distance < min(least, len(candidate)) {
			best, least = candidate, distance
		}
	}
	return best
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
