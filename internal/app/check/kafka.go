package check

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/intake/kafka"
)

var errHasLetters = errors.New("there are dead letters")

// checkKafka reads the dead-letter topic, which takes a login but joins no group and moves no offset.
func checkKafka(ctx context.Context, cfg *config.Config, n *notes) {
	client, err := kafka.New(*cfg.Kafka, events.Fields(cfg.Events.Fields), slog.New(slog.DiscardHandler))
	if err != nil {
		n.fail("connection", "%v", err).fix("correct the kafka section")
		return
	}
	defer client.Close()
	reading, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	err = client.DeadLetters(reading, false, func(kafka.DeadLetter) error { return errHasLetters })
	if errors.Is(err, kafka.ErrUnreachable) {
		n.fail("connection", "%v", err).fix("check brokers, tls and sasl in the kafka section")
		return
	}
	n.ok("connection", "%s answers", strings.Join(cfg.Kafka.Brokers, ", "))
	switch {
	case errors.Is(err, errHasLetters):
		n.warn("topics", "%s holds records that were not valid events", cfg.Kafka.DeadLetterTopic).fix("see `tracker dead-letters list`")
	case err != nil && reading.Err() == nil: // a topic that takes too long to read does exist
		n.warn("topics", "%v", err).fix("`migrator init` creates the topics that are missing; this account must be allowed to read this one")
	}
	checkTopics(ctx, client.API(), cfg.Kafka.Topics, n)
}
