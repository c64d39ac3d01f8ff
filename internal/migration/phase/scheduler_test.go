package phase_test

import (
	"iter"
	"math/rand/v2"
	"slices"
	"time"
)

// scheduler runs threads one step at a time on a simulated clock, in an order that depends only on its seed.
type scheduler struct {
	*rand.Rand
	elapsed time.Duration
	// oneSlowIn is how many steps there are for each that takes seconds.
	oneSlowIn int
	queue     []*thread // the next to run is last
	running   *thread
	threads   []*thread
}

// process is what a pause or a crash stops as a whole.
type process struct{ pausedUntil time.Duration }

type thread struct {
	*process
	wakes  time.Duration
	body   func() // nil once the history is over
	resume func() (struct{}, bool)
	yield  func(struct{}) bool
}

// historyOver unwinds the threads that are left at the end.
type historyOver struct{}

var origin = time.Date(2027, 1, 2, 0, 0, 0, 0, time.UTC)

func (s *scheduler) now() time.Time { return origin.Add(s.elapsed) }

func (s *scheduler) oneIn(n int) bool { return s.IntN(n) == 0 }

func (s *scheduler) upTo(d time.Duration) time.Duration { return time.Duration(s.Int64N(int64(d))) }

func (s *scheduler) enqueue(t *thread) {
	i := len(s.queue)
	for i > 0 && s.queue[i-1].wakes <= t.wakes {
		i--
	}
	s.queue = slices.Insert(s.queue, i, t)
}

// idle holds threads for the next history, since the race detector never frees a coroutine's memory.
var idle []*thread

func newThread() *thread {
	if last := len(idle) - 1; last >= 0 {
		t := idle[last]
		idle = idle[:last]
		return t
	}
	t := &thread{}
	t.resume, _ = iter.Pull(func(yield func(struct{}) bool) {
		t.yield = yield
		for {
			t.runHistory()
			yield(struct{}{})
		}
	})
	return t
}

func (t *thread) runHistory() {
	defer func() {
		if cause := recover(); cause != nil && cause != (historyOver{}) {
			panic(cause)
		}
	}()
	for t.body != nil {
		t.body()
	}
}

// repeat starts a thread that calls body again and again.
func (s *scheduler) repeat(p *process, body func()) {
	t := newThread()
	t.process, t.wakes, t.body = p, s.elapsed, body
	s.threads = append(s.threads, t)
	s.enqueue(t)
}

// later lets an effect land some seconds from now, whatever has become of its sender.
func (s *scheduler) later(effect func()) {
	s.enqueue(&thread{process: &process{}, wakes: s.elapsed + s.upTo(10*time.Second), resume: func() (struct{}, bool) {
		effect()
		return struct{}{}, false
	}})
}

// sleep lets the other threads run, for up to d.
func (s *scheduler) sleep(d time.Duration) {
	t := s.running
	t.wakes = s.elapsed + s.upTo(d)
	t.yield(struct{}{})
	if t.body == nil {
		panic(historyOver{})
	}
}

// step goes before each call to a server.
func (s *scheduler) step() {
	if s.oneIn(s.oneSlowIn) {
		s.sleep(10 * time.Second)
	} else {
		s.sleep(100 * time.Millisecond)
	}
}

func (s *scheduler) run(length time.Duration) {
	for {
		t := s.queue[len(s.queue)-1]
		s.queue = s.queue[:len(s.queue)-1]
		if t.wakes > length {
			break
		}
		if t.wakes < t.pausedUntil {
			t.wakes = t.pausedUntil
		} else {
			s.running, s.elapsed = t, t.wakes
			if _, alive := t.resume(); !alive {
				continue
			}
		}
		s.enqueue(t)
	}
	for _, t := range s.threads {
		t.body = nil
		t.resume()
	}
	idle = append(idle, s.threads...)
}
