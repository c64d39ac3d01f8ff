package config

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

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

// firsts maps each value of a list to the setting that first had it.
type firsts map[string]*string

// unique reports a setting whose value is already in seen.
func (s *source) unique(seen firsts, setting *string, value string) {
	if first, repeated := seen[value]; repeated {
		s.errorf(setting, "repeats %s, on line %d", s.places[first].key, s.places[first].line)
		return
	}
	seen[value] = setting
}

// addresses checks a list of servers, and adds the usual port to those that have none.
func (s *source) addresses(list *[]string, usualPort string) {
	if len(*list) == 0 {
		s.errorf(list, `is missing; list at least one address, such as "127.0.0.1:%s"`, usualPort)
	}
	seen := firsts{}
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

// isHost accepts an IP address or a name. Digits and dots alone are a port or a mistyped address.
func isHost(host string) bool {
	_, err := netip.ParseAddr(host)
	return err == nil || hostForm.pattern.MatchString(host) && strings.Trim(host, "0123456789.") != ""
}
