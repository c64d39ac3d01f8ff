package cassandra

import (
	"testing"
)

func TestOnlyLargeRequestsTakeTheSecondSession(t *testing.T) {
	usual := sessionOf(t, sharedStore(t))
	for bytes, want := range map[int]bool{largeRequestBytes: true, largeRequestBytes + 1: false} {
		must(t, usual.runSized(t.Context(), bytes, func(s *session) error {
			if (s == usual) != want {
				t.Errorf("a request of %d bytes went on the wrong session", bytes)
			}
			return s.ping(t.Context())
		}))
	}
}
