package kafka

import (
	"context"
	"fmt"

	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/xdg-go/scram"

	"github.com/crossfade/crossfade/internal/config"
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
