package kafka

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/createtopics"
)

// withPolicy makes the broker refuse topic settings, as hosted clusters do. It returns what the client logs.
func (s *site) withPolicy(refusal kafkago.Error, refused ...string) *bytes.Buffer {
	var log bytes.Buffer
	s.admin.log = slog.New(slog.NewTextHandler(&log, nil))
	s.admin.api.Transport = roundTripper(func(ctx context.Context, addr net.Addr, request kafkago.Request) (kafkago.Response, error) {
		if create, ok := request.(*createtopics.Request); ok {
			for _, setting := range create.Topics[0].Configs {
				size, _ := strconv.Atoi(setting.Value)
				if slices.Contains(refused, setting.Name) || setting.Name == "max.message.bytes" && size > 8<<20 {
					return &createtopics.Response{Topics: []createtopics.ResponseTopic{{Name: create.Topics[0].Name, ErrorCode: int16(refusal)}}}, nil
				}
			}
		}
		return s.admin.transport.RoundTrip(ctx, addr, request)
	})
	return &log
}

func TestEnsureTopicsOnHostedClusters(t *testing.T) {
	for name, c := range map[string]struct {
		refusal kafkago.Error
		refused []string
	}{
		"Confluent Cloud": {kafkago.PolicyViolation, nil},
		"MSK Serverless":  {kafkago.InvalidConfiguration, []string{"min.insync.replicas", "unclean.leader.election.enable"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.create(1, map[string]string{"max.message.bytes": "2097164"}) // Confluent Cloud's default
			log := s.withPolicy(c.refusal, c.refused...)
			s.ensure()
			dead, err := s.admin.topicSettings(t.Context(), s.config.DeadLetterTopic)
			s.must(err)
			if dead["retention.ms"] != "-1" || messageLimit(dead) != 8<<20 || log.Len() > 0 {
				t.Fatalf("the dead-letter topic has %v, and the log %s", dead, log)
			}
		})
	}
}

func TestRefusedSettingIsReportedIfTheClustersOwnDiffers(t *testing.T) {
	s := newSite(t)
	log := s.withPolicy(kafkago.PolicyViolation, "retention.bytes")
	s.must(s.admin.createTopic(t.Context(), s.topic, 1, 1, map[string]string{"retention.bytes": "5000000", "segment.ms": "700000"}))
	settings, err := s.admin.topicSettings(t.Context(), s.topic)
	s.must(err)
	if settings["segment.ms"] != "700000" || !strings.Contains(log.String(), "setting=retention.bytes is=-1 want=5000000") {
		t.Fatalf("the topic has %v, and the log %s", settings, log)
	}
}

func TestNoDeadLetterTopicIsCreatedWhoseLettersWouldExpire(t *testing.T) {
	s := newSite(t)
	s.withPolicy(kafkago.PolicyViolation, "retention.ms")
	created, err := s.admin.EnsureTopics(t.Context())
	if err == nil || !strings.Contains(err.Error(), "create the topic yourself") || !slices.Equal(created, s.config.Topics) {
		t.Fatalf("created %v, and got %v", created, err)
	}
}
