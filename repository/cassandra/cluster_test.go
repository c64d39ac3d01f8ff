package cassandra

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/crossfade/crossfade/repository/driver"
)

// The protocol's opcodes.
const (
	opReady         = 0x02
	opAuthenticate  = 0x03
	opAuthChallenge = 0x0e
	opAuthResponse  = 0x0f
	opAuthSuccess   = 0x10
)

// frame is a message of protocol v4.
type frame struct {
	head   [4]byte // version, flags and stream
	opcode byte
	body   []byte
}

func readFrame(from io.Reader) (frame, error) {
	var header [9]byte
	if _, err := io.ReadFull(from, header[:]); err != nil {
		return frame{}, err
	}
	f := frame{[4]byte(header[:4]), header[4], make([]byte, binary.BigEndian.Uint32(header[5:]))}
	_, err := io.ReadFull(from, f.body)
	return f, err
}

func (f frame) writeTo(to io.Writer) {
	header := binary.BigEndian.AppendUint32(append(f.head[:], f.opcode), uint32(len(f.body)))
	_, _ = to.Write(append(header, f.body...))
}

// disguise passes the test server off as one that is configured otherwise.
type disguise struct {
	partitioner string // as long as Murmur3Partitioner
	// An authenticator takes the wanted login, and meets any other with a challenge.
	authenticator, login string
}

// options returns those of the shared store, by way of the disguise.
func (d disguise) options(t *testing.T) Options {
	options := sharedStore(t).options
	if len(options.Hosts) > 1 {
		t.Skip("the driver would go round the proxy to the other nodes")
	}
	target := options.Hosts[0]
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if server, err := new(net.Dialer).DialContext(t.Context(), "tcp", target); err == nil {
				go d.relayRequests(client, server)
				go d.relayAnswers(client, server)
			}
		}
	}()
	options.Hosts = []string{listener.Addr().String()}
	return options
}

func (d disguise) relayRequests(client, server net.Conn) {
	defer server.Close()
	for f, err := readFrame(client); err == nil; f, err = readFrame(client) {
		if f.opcode != opAuthResponse {
			f.writeTo(server)
			continue
		}
		answer := frame{f.head, opAuthChallenge, make([]byte, 4)}
		answer.head[0] |= 0x80
		if string(f.body[4:]) == d.login {
			answer.opcode = opAuthSuccess
		}
		answer.writeTo(client)
	}
}

func (d disguise) relayAnswers(client, server net.Conn) {
	defer client.Close()
	for f, err := readFrame(server); err == nil; f, err = readFrame(server) {
		if f.opcode == opReady && d.authenticator != "" {
			f.opcode = opAuthenticate
			f.body = append(binary.BigEndian.AppendUint16(nil, uint16(len(d.authenticator))), d.authenticator...)
			d.authenticator = "" // a later READY answers the request for events
		}
		if d.partitioner != "" {
			f.body = bytes.ReplaceAll(f.body, []byte("Murmur3Partitioner"), []byte(d.partitioner))
		}
		f.writeTo(client)
	}
}

func TestAnotherPartitionerIsRefused(t *testing.T) {
	options := disguise{partitioner: ".RandomPartitioner"}.options(t)
	s := open(t, options)
	_, readErr := s.Read(t.Context(), driver.History("u"), driver.Everything(1))
	_, surveyErr := OpenSurvey(t.Context(), options)
	for _, err := range []error{readErr, surveyErr, s.Init(t.Context())} {
		if !errors.Is(err, ErrPartitioner) || !strings.Contains(err.Error(), "RandomPartitioner") {
			t.Errorf("got %v", err)
		}
	}
}

func TestLogins(t *testing.T) {
	const ldap, cassandra = "com.instaclustr.cassandra.ldap.LDAPAuthenticator", "org.apache.cassandra.auth."
	for _, c := range []struct{ authenticator, username, password, login, failure string }{
		{ldap, "app", "hunter2", "\x00app\x00hunter2", ""},
		{cassandra + "MutualTlsAuthenticator", "", "", "\x00\x00", ""},
		{cassandra + "MutualTlsWithPasswordFallbackAuthenticator", "app", "hunter2", "\x00app\x00hunter2", ""},
		{ldap, "", "", "\x00\x00", "set cassandra.username"},
		{"com.datastax.bdp.cassandra.auth.DseAuthenticator", "app", "hunter2", "a ticket", "more than a password"},
	} {
		options := disguise{authenticator: c.authenticator, login: c.login}.options(t)
		options.Username, options.Password = c.username, c.password
		_, err := open(t, options).Read(t.Context(), driver.History("u"), driver.Everything(1))
		if (err == nil) != (c.failure == "") || err != nil && !strings.Contains(err.Error(), c.failure) {
			t.Errorf("%s as %q: got %v, want %q", c.authenticator, c.username, err, c.failure)
		}
	}
}
