package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const maxProblems = 20

// source remembers where in the file each setting stands, and collects the problems found in it.
//
// A message never quotes a value that has not passed its check: a DSN in the wrong place is still a secret.
type source struct {
	file     string
	places   map[any]place // by the address of the field or list item
	problems []problem
	visited  int // nodes, which aliases can multiply
}

// place is a setting's full key, such as mysql.servers[0].dsn, and its line, or that of its section if it is left out.
type place struct {
	key  string
	line int
}

func (p place) child(key string, line int) place {
	return place{strings.TrimPrefix(p.key+"."+key, "."), line}
}

type problem struct {
	place
	message string
}

// errorf reports a problem with a setting, given as a pointer to its field or list item in the Config.
func (s *source) errorf(setting any, format string, args ...any) {
	s.errorAt(s.places[setting], format, args...)
}

func (s *source) errorAt(at place, format string, args ...any) {
	s.problems = append(s.problems, problem{at, fmt.Sprintf(format, args...)})
}

// err lists the problems in the order of their lines.
func (s *source) err() error {
	slices.SortStableFunc(s.problems, func(a, b problem) int { return cmp.Compare(a.line, b.line) })
	var all []error
	for i, p := range s.problems {
		if i == maxProblems {
			all = append(all, fmt.Errorf("%s:%d: and %d more from here on", s.file, p.line, len(s.problems)-i))
			break
		}
		if p.key != "" {
			p.message = p.key + ": " + p.message
		}
		all = append(all, fmt.Errorf("%s:%d: %s", s.file, p.line, p.message))
	}
	return errors.Join(all...)
}
