package kafka

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/config"
	"github.com/crossfade/crossfade/internal/intake/ingest"
	"github.com/crossfade/crossfade/internal/intake/kafka/wire"
	"github.com/crossfade/crossfade/internal/testenv"
)

// site is a fresh source topic, dead-letter topic and group on the real broker. The topics do not exist at first.
type site struct {
	testing.TB
	config config.Kafka
	topic  string
	admin  *Client
}

func newSite(t testing.TB) *site {
	name := testenv.Name()
	s := &site{TB: t, topic: name, config: config.Kafka{Brokers: testenv.Kafka(t), Topics: []string{name}, Group: name, DeadLetterTopic: name + ".dead"}}
	if test, ok := t.(*testing.T); ok {
		test.Parallel()
	}
	s.admin = s.client(events.Fields{})
	t.Cleanup(func() {
		_, _ = s.admin.api.DeleteTopics(context.Background(), &kafkago.DeleteTopicsRequest{Topics: allTopics(s.config)})
		_, _ = s.admin.api.DeleteGroups(context.Background(), &kafkago.DeleteGroupsRequest{GroupIDs: []string{name}})
	})
	return s
}

// readySite has both topics.
func readySite(t testing.TB, partitions int) *site {
	s := newSite(t)
	s.create(partitions, nil)
	s.ensure()
	return s
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) client(fields events.Fields) *Client {
	c, err := New(s.config, fields, slog.New(slog.NewTextHandler(s.Output(), nil)))
	s.must(err)
	s.Cleanup(c.Close)
	return c
}

func (s *site) create(partitions int, settings map[string]string) {
	s.must(s.admin.createTopic(s.Context(), s.topic, partitions, 1, settings))
}

func (s *site) ensure() []string {
	created, err := s.admin.EnsureTopics(s.Context())
	s.must(err)
	return created
}

func (s *site) await(what string, condition func() bool) {
	s.Helper()
	testenv.Await(s, what, condition)
}

// partition waits for a partition of the source topic to be served, and returns it with the offsets that it holds.
func (s *site) partition(index int32) (found wire.Partition, held wire.Range) {
	s.await("the partition", func() bool {
		described, err := s.admin.wire.Describe(s.Context(), s.topic)
		s.must(err)
		for p := range described.Leaders {
			if p.Index == index {
				found = p
				held, err = s.admin.wire.Range(s.Context(), p)
				return err == nil
			}
		}
		return false
	})
	return found, held
}

// put produces to a partition of the source topic.
func (s *site) put(index int32, messages ...message) {
	s.partition(index)
	s.must(s.admin.produceTo(s.Context(), s.topic, int(index), messages))
}

func clicks(prefix string, count int) []message {
	messages := make([]message, count)
	for i := range messages {
		messages[i] = message{key: fmt.Appendf(nil, "user-%d", i), value: fmt.Appendf(nil, `{"id":"%s-%d","type":"click"}`, prefix, i)}
	}
	return messages
}

func lines(messages []message) []byte {
	var text []byte
	for _, m := range messages {
		text = fmt.Appendf(text, "%s|%s\n", m.key, m.value)
	}
	return text
}

// kcat returns a producer that is not ours, of key|value lines.
func (s *site) kcat(args ...string) *exec.Cmd {
	if _, err := exec.LookPath("kcat"); err != nil {
		testenv.Missing(s, "kcat: install the package of that name")
	}
	s.partition(0)
	command := exec.CommandContext(s.Context(), "kcat", append([]string{"-P", "-b", strings.Join(s.config.Brokers, ","), "-t", s.topic, "-K|"}, args...)...)
	command.Stderr = s.Output()
	return command
}

func (s *site) kcatPut(input []byte, args ...string) {
	command := s.kcat(args...)
	command.Stdin = bytes.NewReader(input)
	s.must(command.Run())
}

// committed returns the group's offset in partition 0, or -1.
func (s *site) committed() int64 {
	response, err := s.admin.api.OffsetFetch(s.Context(), &kafkago.OffsetFetchRequest{GroupID: s.config.Group, Topics: map[string][]int{s.topic: {0}}})
	s.must(err)
	s.must(response.Error)
	return response.Topics[s.topic][0].CommittedOffset
}

func (s *site) letters(all bool) (letters []DeadLetter) {
	s.must(s.admin.DeadLetters(s.Context(), all, func(l DeadLetter) error {
		letters = append(letters, l)
		return nil
	}))
	return letters
}

// store is a Writer that refuses each write holding an event whose id starts with the blocked prefix.
type store struct {
	mu      sync.Mutex
	blocked string
	byID    map[string]events.Event
}

func newStore() *store { return &store{byID: map[string]events.Event{}} }

func (s *store) Write(_ context.Context, batch []events.Event) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.blocked != "" && slices.ContainsFunc(batch, func(e events.Event) bool { return strings.HasPrefix(e.ID, s.blocked) }) {
		return errors.New("the store is down")
	}
	for _, e := range batch {
		s.byID[e.ID] = e
	}
	return nil
}

func (s *store) block(prefix string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.blocked = prefix
}

func (s *store) count(prefix string) (count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range s.byID {
		if strings.HasPrefix(id, prefix) {
			count++
		}
	}
	return count
}

// tracker is a running member of the group.
type tracker struct {
	*Client
	site     *site
	pipeline *ingest.Pipeline
	unready  atomic.Bool
	stop     func()
}

func (s *site) start(w ingest.Writer, prepare ...func(*Client)) *tracker {
	c := s.client(events.Fields{})
	for _, change := range prepare {
		change(c)
	}
	t := &tracker{Client: c, site: s, pipeline: ingest.New(w, c.log)}
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- c.Consume(ctx, t.pipeline, func() bool { return !t.unready.Load() }) }()
	t.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			s.Error(err)
		}
		t.pipeline.Close()
	})
	s.Cleanup(t.stop)
	return t
}

// awaitOffsets waits until the tracker has finished this many offsets in all, and has no lag.
func (t *tracker) awaitOffsets(want int64) {
	t.site.Helper()
	t.site.await(fmt.Sprintf("%d offsets and no lag", want), func() bool {
		status, sum := t.Status(), int64(0)
		for _, p := range status.Partitions {
			sum += p.Offset
		}
		return status.Joined && sum == want && status.Lag == 0
	})
}

func (t *tracker) awaitPartitions(want int) {
	t.site.Helper()
	t.site.await(fmt.Sprintf("%d partitions", want), func() bool { return len(t.Status().Partitions) == want })
}

func (t *tracker) awaitProblem(text string) {
	t.site.Helper()
	t.site.await("the problem "+text, func() bool { return strings.Contains(strings.Join(t.Status().Problems, "\n"), text) })
}

func (t *tracker) awaitNoProblem() {
	t.site.Helper()
	t.site.await("no problems", func() bool { return len(t.Status().Problems) == 0 })
}

// link stands between a client and the broker, and can be cut.
type link struct {
	mu    sync.Mutex
	down  bool
	conns []net.Conn
}

func (l *link) attach(c *Client) { c.dialer.DialFunc, c.transport.Dial = l.dial, l.dial }

func (l *link) dial(ctx context.Context, network, address string) (net.Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.down {
		return nil, errors.New("the link is cut")
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err == nil {
		l.conns = append(l.conns, conn)
	}
	return conn, err
}

func (l *link) setDown(down bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, conn := range l.conns {
		conn.Close()
	}
	l.down, l.conns = down, nil
}
