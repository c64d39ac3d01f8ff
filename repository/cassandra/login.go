package cassandra

import (
	"errors"
	"fmt"
	"strings"

	"github.com/gocql/gocql"
)

// login answers any authenticator with SASL PLAIN. The driver's own knows only a list of names, which protects
// nothing, since a server can claim any: it is TLS that proves who gets the password.
type login struct {
	username, password string
	sent               bool
}

// Challenge implements gocql.Authenticator. The first challenge is the authenticator's name.
func (l login) Challenge(challenge []byte) ([]byte, gocql.Authenticator, error) {
	if l.sent {
		return nil, nil, errors.New("the cluster's authenticator asks for more than a password, which is all that Crossfade can give")
	}
	// Mutual TLS goes by the certificate, and takes any answer.
	if l.username == "" && !strings.Contains(strings.ToLower(string(challenge)), "tls") {
		return nil, nil, fmt.Errorf("authentication required by %q: set cassandra.username and password", challenge)
	}
	return []byte("\x00" + l.username + "\x00" + l.password), login{sent: true}, nil
}

// Success implements gocql.Authenticator.
func (login) Success([]byte) error { return nil }
