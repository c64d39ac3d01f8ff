package site

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/crossfade/crossfade/internal/control"
	"github.com/crossfade/crossfade/internal/phase"
	"github.com/crossfade/crossfade/repository"
)

// AddPods gives the keyspace of an existing site replicas in the pods that are new in the config. Init records them afterwards.
func (s *Site) AddPods(ctx context.Context) error {
	if s.Pods.Router == nil {
		return nil
	}
	state, err := s.find(ctx)
	if errors.Is(err, repository.ErrNotInitialised) {
		return nil
	} else if err != nil {
		return err
	}
	if !slices.ContainsFunc(s.hosts, func(h host) bool { return h.Kind == phase.DataCentre && state.Pod(h.Name).Stage == "" }) {
		return nil
	}
	if _, _, err := state.Reconfigure(s.layout(), nil, time.Now()); err != nil {
		return err
	}
	if own := s.Config.Cassandra.LocalDC; len(state.Pods) == 0 && state.Rung > phase.MySQL { // it will be recorded as complete
		if found, err := (host{table: s.Pods.Cluster.Pod(own).Table()}).readStamp(ctx); err != nil || found == (stamp{}) {
			return errors.Join(err, phase.Refuse(phase.GateConfig, "run this where cassandra.local_dc is the pod that has them", "pod %s does not have this site's events", own))
		}
	}
	return s.Pods.Cluster.AddPods(ctx)
}

// DropPods takes pods out of the site. It works while their loss leaves the control state in Cassandra without a quorum.
func (s *Site) DropPods(ctx context.Context, names []string, acceptLoss bool, reason string) error {
	if s.Pods.Cluster == nil {
		return errors.New("this config has no cassandra section")
	}
	rule := func(state phase.State) (_ phase.State, change control.Change, err error) {
		for _, name := range names {
			dropped := phase.Part{Kind: phase.DataCentre, Name: name, Stage: phase.Dropped}
			if state.Pod(name).Stage == "" && slices.Contains(state.Layout.Parts, dropped) {
				continue
			}
			if state, err = state.DropPod(name, s.Config.Cassandra.LocalDC, acceptLoss, time.Now().UTC()); err != nil {
				break
			}
			change = control.Change{Action: "dropped pod " + strings.Join(names, ", "), Reason: reason}
		}
		return state, change, err
	}
	if _, err := s.Find(ctx); err != nil {
		if err := s.regainQuorum(ctx, names, rule, err); err != nil {
			return err
		}
	}
	if _, err := s.Control.Update(ctx, rule); err != nil {
		return err
	}
	if err := s.Control.AwaitSettled(ctx); err != nil { // no tracker writes there afterwards
		return err
	}
	return s.Pods.Cluster.DropPods(ctx, names...)
}

// regainQuorum drops the pods' replicas first, if the local pod's copy of the control state allows it.
func (s *Site) regainQuorum(ctx context.Context, names []string, rule func(phase.State) (phase.State, control.Change, error), cause error) error {
	stateIn := func(pod string) (phase.State, error) {
		ctx, cancel := context.WithTimeout(ctx, 2*probeTimeout)
		defer cancel()
		return control.New(s.Pods.Cluster.Pod(pod).Table(), nil, actor()).State(ctx)
	}
	state, err := stateIn(s.Config.Cassandra.LocalDC)
	if err != nil { // as before a retirement
		return cause
	}
	if _, _, err := rule(state); err != nil {
		return err
	}
	for _, name := range names {
		if _, err := stateIn(name); err == nil {
			return fmt.Errorf("pod %s answers, so it is not dropped while the control state does not: %w", name, cause)
		}
	}
	if err := s.Pods.Cluster.DropPods(ctx, names...); err != nil {
		return err
	}
	if _, err := s.Find(ctx); err != nil {
		return fmt.Errorf("the replicas are dropped, but another pod must be too: %w", err)
	}
	return nil
}
