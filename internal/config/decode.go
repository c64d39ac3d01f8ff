package config

import (
	"encoding"
	"errors"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const maxNodes = 100_000

// decode fills target from node, which is nil for a setting that is left out, and records where each part stood.
// The YAML library's own decoder keeps no lines and quotes values in its errors.
func (s *source) decode(node *yaml.Node, target reflect.Value, at place) {
	s.places[target.Addr().Interface()] = at
	node, ok := s.resolve(node, at)
	switch kind := target.Kind(); {
	case !ok:
	case target.Type() == reflect.TypeFor[TLS]() && !isNull(node) && node.Kind != yaml.MappingNode:
		s.errorAt(at, tlsForm)
	case target.Type() == reflect.TypeFor[NamedTokens]() && !isNull(node) && node.Kind != yaml.MappingNode:
		s.errorAt(at, namedTokensForm)
	case kind == reflect.Struct:
		s.decodeStruct(node, target, at)
	case node == nil:
	case kind == reflect.Pointer:
		// Even an empty section counts, so that `mysql:` alone is refused and does not mean the embedded store.
		target.Set(reflect.New(target.Type().Elem()))
		s.decode(node, target.Elem(), at)
	case isNull(node):
	case kind == reflect.Slice:
		s.decodeList(node, target, at)
	case kind == reflect.Map:
		s.decodeMap(node, target, at)
	default:
		if text, ok := s.text(node, at); ok {
			s.set(text, target, at)
		}
	}
}

// resolve follows an alias.
func (s *source) resolve(node *yaml.Node, at place) (_ *yaml.Node, ok bool) {
	if node == nil {
		return nil, true
	}
	if !s.visit(at) {
		return nil, false
	}
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if node.Style&yaml.TaggedStyle != 0 && node.Tag != "!!str" {
		s.errorAt(at, "YAML tags are not supported; put a value that starts with ! in quotes")
		return nil, false
	}
	return node, true
}

func (s *source) visit(at place) bool {
	s.visited++
	if s.visited == maxNodes {
		s.errorAt(at, "the file has over %d keys and values, counting those that aliases repeat", maxNodes)
	}
	return s.visited < maxNodes
}

func isNull(node *yaml.Node) bool { return node == nil || node.Tag == "!!null" }

func (s *source) decodeStruct(node *yaml.Node, target reflect.Value, at place) {
	given := s.pairs(node, at)
	var known []string
	for _, field := range reflect.VisibleFields(target.Type()) {
		if field.Anonymous { // its own fields follow
			continue
		}
		name, value := field.Tag.Get("yaml"), target.FieldByIndex(field.Index)
		known = append(known, name)
		if i := slices.IndexFunc(given, func(p pair) bool { return p.key.Value == name }); i >= 0 {
			s.decode(given[i].value, value, at.child(name, given[i].key.Line))
		} else {
			s.decode(nil, value, at.child(name, at.line))
		}
	}
	for _, p := range given {
		if !slices.Contains(known, p.key.Value) {
			s.errorAt(place{at.key, p.key.Line}, "%s", unknownKey(p, known))
		}
	}
}

func (s *source) decodeMap(node *yaml.Node, target reflect.Value, at place) {
	target.Set(reflect.MakeMap(target.Type()))
	for _, p := range s.pairs(node, at) {
		at := at.child(p.shownKey(), p.key.Line)
		if key, ok := s.text(p.key, at); ok {
			value := reflect.New(target.Type().Elem()).Elem()
			s.decode(p.value, value, at)
			if target.MapIndex(reflect.ValueOf(key)).IsValid() {
				s.errorAt(at, "the key is given twice")
			}
			target.SetMapIndex(reflect.ValueOf(key), value)
		}
	}
}

func (s *source) decodeList(node *yaml.Node, target reflect.Value, at place) {
	switch {
	case node.Kind == yaml.SequenceNode:
		target.Set(reflect.MakeSlice(target.Type(), len(node.Content), len(node.Content)))
		for i, item := range node.Content {
			s.decode(item, target.Index(i), place{fmt.Sprintf("%s[%d]", at.key, i), item.Line})
		}
	case node.Kind == yaml.ScalarNode && target.Type().Elem().Kind() == reflect.String:
		// Commas let one variable hold several brokers.
		if text, ok := s.text(node, at); ok && text != "" {
			items := strings.Split(text, ",")
			target.Set(reflect.MakeSlice(target.Type(), len(items), len(items)))
			for i, item := range items {
				s.places[target.Index(i).Addr().Interface()] = at
				s.set(strings.TrimSpace(item), target.Index(i), at)
			}
		}
	default:
		s.errorAt(at, `must be a list: start each item with "- "`)
	}
}

// text returns a single value as it is written, so 007 stays 007, with its variables expanded.
func (s *source) text(node *yaml.Node, at place) (_ string, ok bool) {
	if node.Kind != yaml.ScalarNode {
		s.errorAt(at, "must be a single value, not a list or a section")
		return "", false
	}
	text, err := expand(node.Value)
	if err != nil {
		s.errorAt(at, "%v", err)
	}
	return text, err == nil
}

// set leaves the default in place if text is empty. It shows the error of an UnmarshalText method, which therefore
// must not quote its input.
func (s *source) set(text string, target reflect.Value, at place) {
	if text == "" {
		return
	}
	var err error
	var problem string
	switch setting := target.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		err = setting.UnmarshalText([]byte(text))
		problem = fmt.Sprint(err)
	case *string:
		*setting = text
	case *int:
		*setting, err = strconv.Atoi(text)
		problem = "must be a whole number"
	case *float64:
		*setting, err = strconv.ParseFloat(text, 64)
		problem = "must be a number, such as 10 or 0.5"
	case *bool:
		*setting, err = strconv.ParseBool(text)
		problem = "must be true or false"
	default:
		panic("config: no decoder for " + target.Type().String())
	}
	if err != nil {
		s.errorAt(at, "%s", problem)
	}
}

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

// nearest returns the known key that key is most likely a typo of, or "".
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

// reference matches the escape $${, then ${NAME} and ${NAME:-default}, then any other ${, which is a mistake.
var reference = regexp.MustCompile(`\$\$\{|\$\{([A-Za-z_]\w*)(?:(:-)([^{}]*))?\}|\$\{`)

// expand replaces the references to environment variables in one value. What a variable holds is not expanded again.
func expand(text string) (expanded string, err error) {
	expanded = reference.ReplaceAllStringFunc(text, func(match string) string {
		switch match {
		case "$${":
			return "${"
		case "${":
			err = errors.New("write a variable as ${NAME} or ${NAME:-default}, and a literal ${ as $${")
			return ""
		}
		parts := reference.FindStringSubmatch(match)
		name, hasDefault, fallback := parts[1], parts[2] != "", parts[3]
		value, set := os.LookupEnv(name)
		if hasDefault && value == "" {
			return fallback
		}
		if !set && err == nil {
			err = fmt.Errorf("the environment variable %s is not set", name)
		}
		return value
	})
	return expanded, err
}
