package kafka

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/xdg-go/scram"

	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/intake/kafka/wire"
)

var scramHashes = map[string]scram.HashGeneratorFcn{config.ScramSHA256: scram.SHA256, config.ScramSHA512: scram.SHA512}

// mechanism returns the way to log in to an account, or nil if there is none.
func mechanism(account *config.SASL) (sasl.Mechanism, error) {
	switch {
	case account == nil:
		return nil, nil
	case account.Mechanism == config.Plain:
		return plain.Mechanism{Username: account.Username, Password: account.Password}, nil
	case scramHashes[account.Mechanism] == nil:
		return nil, fmt.Errorf("kafka.sasl.mechanism %q is not supported", account.Mechanism)
	}
	client, err := scramHashes[account.Mechanism].NewClientUnprepped(account.Username, account.Password, "")
	return scramMechanism{account.Mechanism, client}, err
}

// scramMechanism takes a password byte for byte, as a broker does. kafka-go's own applies SASLprep, which alters some
// passwords, and refuses others with an error that quotes them.
type scramMechanism struct {
	name   string
	client *scram.Client
}

func (m scramMechanism) Name() string { return m.name }

func (m scramMechanism) Start(ctx context.Context) (sasl.StateMachine, []byte, error) {
	login := scramLogin{m.client.NewConversation()}
	_, first, err := login.Next(ctx, nil)
	return login, first, err
}

type scramLogin struct{ *scram.ClientConversation }

func (l scramLogin) Next(_ context.Context, challenge []byte) (done bool, response []byte, err error) {
	text, err := l.Step(string(challenge))
	return l.Done(), []byte(text), err
}

func dialForLogin(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &boundedConn{Conn: conn}, nil
}

// boundedConn never waits for an answer without a deadline. kafka-go sets none for a login, so a broker that fell
// silent during one would block its caller for ever.
type boundedConn struct {
	net.Conn
	hasDeadline atomic.Bool // the caller has set one for reads
}

func (c *boundedConn) SetDeadline(t time.Time) error {
	c.hasDeadline.Store(!t.IsZero())
	return c.Conn.SetDeadline(t)
}

func (c *boundedConn) SetReadDeadline(t time.Time) error {
	c.hasDeadline.Store(!t.IsZero())
	return c.Conn.SetReadDeadline(t)
}

func (c *boundedConn) Read(p []byte) (int, error) {
	if !c.hasDeadline.Load() {
		_ = c.Conn.SetReadDeadline(time.Now().Add(wire.RequestTimeout)) // if this fails, so does the read
	}
	return c.Conn.Read(p)
}
