package httpapi

import "time"

// While others wait for room, a client must keep up a least rate, and may fall behind that by stallTime.
// The rate is the one that moves what the request holds in slowestTransfer, so a small request may be very slow.
const (
	stallTime       = 5 * time.Second
	slowestTransfer = 4 * time.Minute
)

// transfer is a body on its way from or to a client, for which a claim holds room.
type transfer struct {
	held *claim
	// setDeadline is that of the connection, in the body's direction.
	setDeadline func(time.Time) error
	behind      time.Duration

	// The room's lock guards these.
	due   time.Time
	ended bool
}

// move runs a read or a write of the connection.
func (t *transfer) move(io func([]byte) (int, error), p []byte) (int, error) {
	room, start := t.held.room, time.Now()
	room.mu.Lock()
	t.due = start.Add(stallTime - t.behind)
	if t.held.bytes > 0 { // otherwise ending it would help nobody
		room.blocked[t] = struct{}{}
	}
	room.mu.Unlock()

	n, err := io(p)

	room.mu.Lock()
	delete(room.blocked, t)
	room.mu.Unlock()
	earned := slowestTransfer * time.Duration(n) / time.Duration(max(t.held.bytes, 1))
	t.behind = min(max(t.behind+time.Since(start)-earned, 0), stallTime)
	return n, err
}

// end makes the read or write that is under way fail. It needs the room's lock.
func (t *transfer) end() {
	t.ended = true
	_ = t.setDeadline(time.Unix(1, 0)) // every real connection has deadlines
}

// wasEnded reports whether the transfer had to make way for others.
func (t *transfer) wasEnded() bool {
	t.held.room.mu.Lock()
	defer t.held.room.mu.Unlock()
	return t.ended
}
