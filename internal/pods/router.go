package pods

import (
	"cmp"
	"fmt"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
)

// avoidFor is how long a process stays off a pod that passes the probes but fails reads or writes.
const avoidFor = 10 * time.Second

// Router keeps a process's reads and writes on the first of its pods that serves and answers.
type Router struct {
	cluster   Cluster
	preferred []string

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

// NewRouter returns the router of a process that may use the preferred pods: its own, and then those of failover.
func NewRouter(cluster Cluster, preferred []string) *Router {
	return &Router{cluster: cluster, preferred: preferred, avoided: map[string]avoidance{}}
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

// update takes in which pods are down, and which pods showed the last write that was made in from.
func (r *Router) update(down map[string]error, from string, reaches []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.down = down
	r.choose()
	if r.reach.Pod == from {
		r.reach.Reaches = reaches
	}
}

// choose sends the cluster's requests to the pods that may be used now. The caller holds r.mu.
func (r *Router) choose() {
	var usable []string
	var firstProblem error
	for _, name := range r.preferred {
		problem := r.problemOf(name)
		if problem == nil {
			usable = append(usable, name)
		}
		firstProblem = cmp.Or(firstProblem, problem)
	}
	r.problem = nil
	if len(usable) == 0 {
		r.reach, r.problem = phase.Reach{}, firstProblem
	} else if r.reach.Pod != usable[0] {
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
