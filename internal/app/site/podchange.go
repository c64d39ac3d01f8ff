package site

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

// addPods gives the keyspace of an existing site replicas in the pods that are new in the config.
func (s *Site) addPods(ctx context.Context) error {
	if s.Pods.Router == nil || s.copyTarget != nil { // a one-off copy alters no keyspace
		return nil
	}
	state, err := s.Control.State(ctx)
	if err != nil {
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

// DropPods takes pods out of the site, and says what may have gone with them. It works while their loss leaves the
// control state in Cassandra without a quorum.
func (s *Site) DropPods(ctx context.Context, names []string, acceptLoss bool, reason string) (warnings []string, err error) {
	if s.Pods.Cluster == nil {
		return nil, errors.New("this config has no cassandra section")
	}
	var stale []string
	rule := func(state phase.State) (_ phase.State, change control.Change, err error) {
		change.Evidence = slices.Clone(stale)
		for _, name := range names {
			dropped := phase.Part{Kind: phase.DataCentre, Name: name, Stage: phase.Dropped}
			if state.Pod(name).Stage == "" && slices.Contains(state.Layout.Parts, dropped) {
				continue
			}
			if state.MayHoldAlone(name) {
				change.Evidence = append(change.Evidence, "pod "+name+" may hold the only copy of its last writes: keep its disks, as adding it again brings those back")
			}
			if state, err = state.DropPod(name, s.Config.Cassandra.LocalDC, acceptLoss, time.Now().UTC()); err != nil {
				break
			}
			change.Action, change.Reason = "dropped pod "+strings.Join(names, ", "), reason
		}
		return state, change, err
	}
	if _, err := s.Find(ctx); err != nil {
		if err := s.regainQuorum(ctx, names, acceptLoss, rule, err); err != nil {
			return nil, err
		}
		stale = []string{"the control state may lack its last changes: run `nodetool repair " + s.Config.Cassandra.Keyspace + " cells`, and check `migrator history`"}
	}
	_, err = s.Control.Update(ctx, func(state phase.State) (phase.State, control.Change, error) {
		next, change, err := rule(state)
		warnings = change.Evidence
		return next, change, err
	})
	if err != nil {
		return stale, err
	}
	if err := s.Control.AwaitSettled(ctx); err != nil { // no tracker writes there afterwards
		return warnings, err
	}
	return warnings, s.Pods.Cluster.DropPods(ctx, names...)
}

// regainQuorum drops the pods' replicas first, if the local pod's copy of the control state allows it.
func (s *Site) regainQuorum(ctx context.Context, names []string, acceptLoss bool, rule func(phase.State) (phase.State, control.Change, error), cause error) error {
	stateIn := func(pod string) (phase.State, error) {
		ctx, cancel := context.WithTimeout(ctx, 2*probeTimeout)
		defer cancel()
		return control.New(s.Pods.Cluster.Pod(pod).Table(), nil, actor()).State(ctx)
	}
	cfg := s.Config.Cassandra
	state, err := stateIn(cfg.LocalDC)
	if err != nil { // as before a retirement
		return cause
	}
	if _, _, err := rule(state); err != nil {
		return err
	}
	var all, silent int
	for _, pod := range state.Pods {
		replicas := cmp.Or(cfg.Replication[pod.Name], cfg.Replication[cfg.LocalDC])
		all += replicas
		if _, err := stateIn(pod.Name); err != nil {
			silent += replicas
		} else if slices.Contains(names, pod.Name) {
			return fmt.Errorf("pod %s answers, so it is not dropped while the control state does not: %w", pod.Name, cause)
		}
	}
	if 2*silent > all && !acceptLoss { // this pod's copy would not show that they had recorded it as away
		return phase.Refuse(phase.GateVerify, "bring one back, or make sure that they are down and add --accept-loss",
			"the pods that do not answer have a quorum by themselves, so they may have gone on taking events without %s", cfg.LocalDC)
	}
	if err := s.Pods.Cluster.DropPods(ctx, names...); err != nil {
		return err
	}
	if _, err := s.Find(ctx); err != nil {
		return fmt.Errorf("the replicas are dropped, but another pod must be too: %w", err)
	}
	return nil
}
