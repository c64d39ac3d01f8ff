package pods

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
)

// avoidFor is how long a pod is left alone whose probes pass while its reads or writes fail.
const avoidFor = 10 * time.Second

// Router keeps a process's reads and writes on the first of its pods that serves and answers.
type Router struct {
	cluster Cluster
	homes   []string

	mu      sync.Mutex
	state   phase.State
	down    map[string]error
	avoided map[string]avoidance
	reach   phase.Reach
	problem error
}

var _ control.Placement = (*Router)(nil)

type avoidance struct {
	why   string
	until time.Time
}

// NewRouter returns the router of a process that may use homes: its own pod, and then those that it may fail over to.
func NewRouter(cluster Cluster, homes []string) *Router {
	return &Router{cluster: cluster, homes: homes, avoided: map[string]avoidance{}}
}

// Adopt takes in a state, unless a later one is known.
func (r *Router) Adopt(state phase.State) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if state.Revision > r.state.Revision {
		r.state = state
		r.choose()
	}
}

// Avoid gives up the pod in use for a while.
func (r *Router) Avoid(why string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.avoided[r.reach.Pod] = avoidance{why, time.Now().Add(avoidFor)}
	r.choose()
}

// see takes in which pods are down, and which showed the last write that was made in from.
func (r *Router) see(down map[string]error, from string, reaches []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.down = down
	if r.choose(); r.reach.Pod == from {
		r.reach.Reaches = reaches
	}
}

// choose needs r.mu.
func (r *Router) choose() {
	r.problem = nil
	usable := slices.DeleteFunc(slices.Clone(r.homes), func(name string) bool {
		problem := r.problemOf(name)
		r.problem = cmp.Or(r.problem, problem)
		return problem != nil
	})
	if len(usable) == 0 {
		r.reach = phase.Reach{}
	} else if r.problem = nil; r.reach.Pod != usable[0] {
		r.reach = phase.Reach{Pod: usable[0]}
	}
	r.cluster.Use(usable, r.problem)
}

func (r *Router) problemOf(name string) error {
	switch stage := r.state.Pod(name).Stage; {
	case stage == "":
		return fmt.Errorf("pod %s is not part of this site", name)
	case stage != phase.Serving:
		return fmt.Errorf("pod %s is %s, and does not serve yet", name, stage)
	case r.down[name] != nil:
		return fmt.Errorf("pod %s is down: %w", name, r.down[name])
	case time.Now().Before(r.avoided[name].until):
		return fmt.Errorf("pod %s keeps failing: %s", name, r.avoided[name].why)
	}
	return nil
}

// Problem returns why no pod may be used, or nil.
func (r *Router) Problem() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.problem
}

// Reach returns the pod in use, and those that its writes arrive in.
func (r *Router) Reach() phase.Reach {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.reach
}
