package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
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

// form is what a name may look like.
type form struct {
	pattern     *regexp.Regexp
	description string
}

// nameForm allows what needs no escaping in a URL, a metric's label or a list on the command line.
func nameForm(maxBytes int) form {
	return form{
		regexp.MustCompile(fmt.Sprintf(`^\w[\w.-]{0,%d}$`, maxBytes-1)),
		fmt.Sprintf(`up to %d ASCII letters, digits, "_", "." and "-", not starting with "." or "-"`, maxBytes),
	}
}

var hostForm = nameForm(253)

// match reports a setting that is missing or not of the form.
func (s *source) match(setting *string, f form) (ok bool) {
	switch {
	case *setting == "":
		s.errorf(setting, "is missing")
	case !f.pattern.MatchString(*setting):
		s.errorf(setting, "must be %s", f.description)
	default:
		return true
	}
	return false
}

// seenValues maps each value of a list to the setting that first had it.
type seenValues map[string]*string

// unique reports a setting whose value is already in seen.
func (s *source) unique(seen seenValues, setting *string, value string) {
	if first, repeated := seen[value]; repeated {
		s.errorf(setting, "repeats %s, on line %d", s.places[first].key, s.places[first].line)
		return
	}
	seen[value] = setting
}

// name reports a name that is missing, not of the form, or already in seen.
func (s *source) name(seen seenValues, setting *string, f form) {
	if s.match(setting, f) {
		s.unique(seen, setting, *setting)
	}
}

// addresses checks a list of servers, and adds the usual port to those that have none.
func (s *source) addresses(list *[]string, usualPort string) {
	if len(*list) == 0 {
		s.errorf(list, `is missing; list at least one address, such as "127.0.0.1:%s"`, usualPort)
	}
	seen := seenValues{}
	for i := range *list {
		address := &(*list)[i]
		if isHost(*address) {
			*address = net.JoinHostPort(*address, usualPort)
		}
		if host, port, ok := splitAddress(*address); !ok || !isHost(host) || port == 0 {
			s.errorf(address, `must be host:port, such as "127.0.0.1:%s"`, usualPort)
			continue
		}
		s.unique(seen, address, *address)
	}
}

func splitAddress(address string) (host string, port uint64, ok bool) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return "", 0, false
	}
	port, err = strconv.ParseUint(portText, 10, 16)
	return host, port, err == nil
}

// isHost accepts an IP address or a name. It refuses a name of digits and dots alone, which is a port or a mistyped address.
func isHost(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil || hostForm.pattern.MatchString(host) && strings.Trim(host, "0123456789.") != ""
}
