package pods

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
)

// Add gives the keyspace of an existing site replicas in the pods that are new in the config.
func (s Set) Add(ctx context.Context, c *control.Control, layout phase.Config) error {
	state, err := c.State(ctx)
	isNew := func(part phase.Part) bool { return state.Pod(part.Name).Stage == "" }
	if err != nil || !slices.ContainsFunc(s.Parts(), isNew) {
		return err
	}
	// The keyspace is not altered for a config that is going to be refused.
	if _, _, err := state.Reconfigure(layout, nil, time.Now()); err != nil {
		return err
	}
	// A site that had no pods will record the local one as complete.
	if len(state.Pods) == 0 && state.Rung > phase.MySQL {
		local := s.config.LocalDC
		if found, err := control.HasSiteID(ctx, s.Table(local)); err != nil || !found {
			return errors.Join(err, phase.Refuse(phase.GateConfig, "run this where cassandra.local_dc is the pod that has them", "pod %s does not have this site's events", local))
		}
	}
	return s.Cluster.AddPods(ctx)
}

// DropRequest names the pods to take out of a site.
type DropRequest struct {
	Names      []string
	AcceptLoss bool
	Reason     string
	// FindControl returns the site's control, or why its state cannot be read.
	FindControl func(context.Context) (*control.Control, error)
}

// Drop takes pods out of the site, and warns of what may have gone with them. It also works while their loss leaves
// the control state in Cassandra without a quorum.
func (s Set) Drop(ctx context.Context, request DropRequest) (warnings []string, err error) {
	if s.Cluster == nil {
		return nil, errors.New("this config has no cassandra section")
	}
	var stale []string
	c, err := request.FindControl(ctx)
	if err != nil {
		if err := s.regainQuorum(ctx, request, err); err != nil {
			return nil, err
		}
		if c, err = request.FindControl(ctx); err != nil {
			return nil, fmt.Errorf("the replicas are dropped, but another pod must be too: %w", err)
		}
		stale = []string{"the control state may lack its last changes: run `nodetool repair " + s.config.Keyspace + " cells`, and check `migrator history`"}
	}
	_, err = c.Update(ctx, func(state phase.State) (phase.State, control.Change, error) {
		next, change, err := s.without(state, request)
		warnings = slices.Concat(stale, change.Evidence)
		change.Evidence = warnings
		return next, change, err
	})
	if err != nil {
		return stale, err
	}
	if err := c.AwaitSettled(ctx); err != nil { // no tracker writes to those pods afterwards
		return warnings, err
	}
	return warnings, s.Cluster.DropPods(ctx, request.Names...)
}

// without returns the state after a drop. It skips pods that are dropped already, so that the command can be repeated.
func (s Set) without(state phase.State, request DropRequest) (_ phase.State, change control.Change, err error) {
	for _, name := range request.Names {
		dropped := phase.Part{Kind: phase.DataCentre, Name: name, Stage: phase.Dropped}
		if state.Pod(name).Stage == "" && slices.Contains(state.Layout.Parts, dropped) {
			continue
		}
		if state.MayHoldAlone(name) {
			change.Evidence = append(change.Evidence, "pod "+name+" may hold the only copy of its last writes: keep its disks, as adding it again brings those back")
		}
		if state, err = state.DropPod(name, s.config.LocalDC, request.AcceptLoss, time.Now().UTC()); err != nil {
			break
		}
		change.Action, change.Reason = "dropped pod "+strings.Join(request.Names, ", "), request.Reason
	}
	return state, change, err
}

// regainQuorum drops the pods' replicas before the drop is recorded, if the local pod's copy of the control state
// allows it. The cause is why the control state could not be read.
func (s Set) regainQuorum(ctx context.Context, request DropRequest, cause error) error {
	stateIn := func(pod string) (phase.State, error) {
		ctx, cancel := context.WithTimeout(ctx, 2*probeTimeout)
		defer cancel()
		return control.New(s.Table(pod), nil, "").State(ctx)
	}
	local := s.config.LocalDC
	state, err := stateIn(local)
	if err != nil { // for instance because the state is still in MySQL
		return cause
	}
	if _, _, err := s.without(state, request); err != nil {
		return err
	}
	var all, silent int
	for _, pod := range state.Pods {
		replicas := cmp.Or(s.config.Replication[pod.Name], s.config.Replication[local])
		all += replicas
		if _, err := stateIn(pod.Name); err != nil {
			silent += replicas
		} else if slices.Contains(request.Names, pod.Name) {
			return fmt.Errorf("pod %s answers, so it is not dropped while the control state does not: %w", pod.Name, cause)
		}
	}
	// A majority may have recorded the local pod as away, and the local copy would not show that.
	if 2*silent > all && !request.AcceptLoss {
		return phase.Refuse(phase.GateVerify, "bring one back, or make sure that they are down and add --accept-loss",
			"the pods that do not answer have a quorum by themselves, so they may have gone on taking events without %s", local)
	}
	return s.Cluster.DropPods(ctx, request.Names...)
}
