package site

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

var stampAddress = family.Site.Row("")

const stampField = "stamp"

// stamp is what init leaves on each server and keyspace. It shows a swapped DSN, another site's store or a wiped one.
type stamp struct {
	Site string `json:"site"`
	Part string `json:"part"`
}

// readStamp returns the zero stamp for a host that init has not reached.
func (h host) readStamp(ctx context.Context) (stamp, error) {
	d, err := document.Load[stamp](ctx, h.table, stampAddress, stampField)
	if errors.Is(err, driver.ErrNotInitialised) {
		return stamp{}, nil
	}
	return d.Value, err
}

func (h host) refuseForeign(found stamp, state phase.State) error {
	switch {
	case found == stamp{} || found == stamp{state.Site, h.Key()}:
		return nil
	case found.Site == state.Site:
		return phase.Refuse(phase.GateConfig, "correct the config", "%s points to what was set up as %s", h.Part, found.Part)
	default:
		return phase.Refuse(phase.GateConfig, "correct the config, where mysql.control must name the server that holds the state",
			"%s belongs to a site whose control state is not where this config says", h.Part)
	}
}

// hostsOf returns the configured hosts that the site still uses.
func (s *Site) hostsOf(state phase.State) []host {
	return slices.DeleteFunc(slices.Clone(s.hosts), func(h host) bool { return h.isUnused(state) })
}

// isUnused reports whether the host has no stamp that counts.
func (h host) isUnused(state phase.State) bool {
	return h.table == nil || (state.Retired && h.Kind == phase.Server)
}

// errBlank marks a host that has lost what init wrote to it.
var errBlank = errors.New("holds none of this site's tables")

func (s *Site) check(ctx context.Context, h host, state phase.State, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	found, err := h.readStamp(ctx)
	switch {
	case errors.Is(err, driver.ErrNewerFormat):
		return err
	case err != nil:
		return fmt.Errorf("no answer from %w", err)
	case found == stamp{}:
		return fmt.Errorf("%s %w: run `migrator init`", h.Part, errBlank)
	}
	if err := h.refuseForeign(found, state); err != nil || h.Kind != phase.Keyspace {
		return err
	}
	return s.checkWitness(ctx)
}

// checkStamps returns an error if a host is not the one that was recorded, and otherwise those that could not be asked.
// A blank keyspace counts as down while MySQL can serve.
func (s *Site) checkStamps(ctx context.Context, state phase.State, hosts []host) (unknown []host, err error) {
	results := make([]error, len(hosts))
	var checks sync.WaitGroup
	for i, h := range hosts {
		checks.Go(func() { results[i] = s.check(ctx, h, state, probeTimeout) })
	}
	checks.Wait()
	for i, result := range results {
		var refusal *phase.Refusal
		if errors.As(result, &refusal) || errors.Is(result, driver.ErrNewerFormat) ||
			(errors.Is(result, errBlank) && (hosts[i].Kind == phase.Server || state.Rung >= phase.AllReads)) {
			return nil, result
		}
		if result != nil {
			unknown = append(unknown, hosts[i])
		}
	}
	return unknown, nil
}

// CheckCassandra returns nil if the keyspace answers and is the one that the control state is about.
func (s *Site) CheckCassandra(ctx context.Context) error {
	state, err := s.Control.State(ctx)
	if err != nil {
		return err
	}
	for _, h := range s.hosts {
		if h.Kind == phase.Keyspace {
			if err = s.check(ctx, h, state, probeTimeout); errors.Is(err, errBlank) {
				return phase.Refuse(phase.GateCassandra, "migrator init", "%s %v", h.Part, errBlank)
			} else if err != nil {
				return err
			}
			return s.CheckPod(ctx, state)
		}
	}
	return errors.New("this config has no cassandra section")
}

// CheckAll returns nil if every store that the site writes answers and is the one that was recorded. Jobs need that,
// and can wait for a store that is merely busy.
func (s *Site) CheckAll(ctx context.Context, state phase.State) error {
	for _, h := range s.hostsOf(state) {
		if h.Kind == phase.Keyspace && state.Rung == phase.MySQL {
			continue
		}
		if err := s.check(ctx, h, state, 5*probeTimeout); err != nil {
			return err
		}
	}
	return nil
}
