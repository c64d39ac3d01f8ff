package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/base/periodic"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/state/document"
	"github.com/crossfade/crossfade/internal/state/family"
	"github.com/crossfade/crossfade/repository/driver"
)

var siteIDAddress = family.Site.Row("")

const siteIDField = "stamp"

// siteID is what init writes to each server and keyspace. It reveals a swapped DSN, another site's store or a wiped one.
type siteID struct {
	Site string `json:"site"`
	Part string `json:"part"`
}

// Host is a configured server, keyspace or pod.
type Host struct {
	phase.Part
	// Table holds the host's site id. It is nil for a host that gets none.
	Table driver.Table
}

// errBlank marks a host that has no site id: init has not reached it, or it was wiped.
var errBlank = errors.New("holds none of this site's tables")

// HasSiteID reports whether the init of any site has reached a table.
func HasSiteID(ctx context.Context, table driver.Table) (bool, error) {
	found, err := readSiteID(ctx, table)
	return found != siteID{}, err
}

// readSiteID returns the zero value for a blank host.
func readSiteID(ctx context.Context, table driver.Table) (siteID, error) {
	d, err := document.Load[siteID](ctx, table, siteIDAddress, siteIDField)
	if errors.Is(err, driver.ErrNotInitialised) {
		return siteID{}, nil
	}
	return d.Value, err
}

func (h Host) refuseForeign(found siteID, state phase.State) error {
	switch {
	case found == siteID{} || found == siteID{state.Site, h.Key()}:
		return nil
	case found.Site == state.Site:
		return phase.Refuse(phase.GateConfig, "correct the config", "%s points to what was set up as %s", h.Part, found.Part)
	default:
		return phase.Refuse(phase.GateConfig, "correct the config, where mysql.control must name the server that holds the state",
			"%s belongs to a site whose control state is not where this config says", h.Part)
	}
}

// inUse returns the hosts that must have the site's id. The keyspace counts only from the given rung on.
func inUse(hosts []Host, state phase.State, keyspaceFrom phase.Rung) []Host {
	return slices.DeleteFunc(slices.Clone(hosts), func(h Host) bool {
		return h.Table == nil || (h.Kind == phase.Server && state.Retired) || (h.Kind == phase.Keyspace && state.Rung < keyspaceFrom)
	})
}

// BlankHosts returns the hosts that have no site id, and refuses one that has a wrong id.
func (c *Control) BlankHosts(ctx context.Context, state phase.State) (blank []phase.Part, err error) {
	for _, h := range inUse(c.options.Hosts, state, phase.MySQL) {
		found, err := readSiteID(ctx, h.Table)
		if err != nil {
			return nil, err
		}
		if err := h.refuseForeign(found, state); err != nil {
			return nil, err
		}
		if (found == siteID{}) {
			blank = append(blank, h.Part)
		}
	}
	return blank, nil
}

// WriteSiteIDs gives each blank host the site's id, and then takes new parts of the config into use.
func (c *Control) WriteSiteIDs(ctx context.Context) error {
	state, err := c.State(ctx)
	if err != nil {
		return err
	}
	for _, h := range inUse(c.options.Hosts, state, phase.MySQL) {
		if _, err := document.New[siteID](h.Table, siteIDAddress, siteIDField).Swap(ctx, siteID{state.Site, h.Key()}); err != nil {
			return fmt.Errorf("mark %s as this site's: %w", h.Part, err)
		}
		if err := c.checkHost(ctx, h, state, 5*probeTimeout); err != nil { // two names may point to one database
			return err
		}
	}
	_, err = c.Advance(ctx)
	return err
}

// checkHost returns nil if the host answers and has this site's id.
func (c *Control) checkHost(ctx context.Context, h Host, state phase.State, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	found, err := readSiteID(ctx, h.Table)
	switch {
	case errors.Is(err, driver.ErrNewerFormat):
		return err
	case err != nil:
		return fmt.Errorf("no answer from %w", err)
	case found == siteID{}:
		return fmt.Errorf("%s %w: run `migrator init`", h.Part, errBlank)
	}
	if err := h.refuseForeign(found, state); err != nil || h.Kind != phase.Keyspace {
		return err
	}
	backup, err := c.newerBackup(ctx)
	if backup != nil {
		return refuseRestored(*backup)
	}
	return err
}

// CheckHosts returns nil if every store that the site writes answers and has its id. It is for jobs, which can wait
// for a store that is merely busy.
func (c *Control) CheckHosts(ctx context.Context, state phase.State) error {
	return c.checkHosts(ctx, state, inUse(c.options.Hosts, state, phase.DualWrite))
}

// CheckServers is CheckHosts for the MySQL servers alone.
func (c *Control) CheckServers(ctx context.Context, state phase.State) error {
	isOther := func(h Host) bool { return h.Kind != phase.Server }
	return c.checkHosts(ctx, state, slices.DeleteFunc(inUse(c.options.Hosts, state, phase.MySQL), isOther))
}

func (c *Control) checkHosts(ctx context.Context, state phase.State, hosts []Host) error {
	for _, h := range hosts {
		if err := c.checkHost(ctx, h, state, 5*probeTimeout); err != nil {
			return err
		}
	}
	return nil
}

// CheckKeyspace returns nil if the keyspace answers and has the site's id.
func (c *Control) CheckKeyspace(ctx context.Context, state phase.State) error {
	i := slices.IndexFunc(c.options.Hosts, func(h Host) bool { return h.Kind == phase.Keyspace })
	if i < 0 {
		return errors.New("this config has no cassandra section")
	}
	keyspace := c.options.Hosts[i]
	err := c.checkHost(ctx, keyspace, state, probeTimeout)
	if errors.Is(err, errBlank) {
		return phase.Refuse(phase.GateCassandra, "migrator init", "%s %v", keyspace.Part, errBlank)
	}
	return err
}

// CheckHostsAtStart refuses a host that is known to be wrong, and lets one pass that does not answer. While MySQL can
// serve it does not ask Cassandra, so that a start never waits for that.
func (c *Control) CheckHostsAtStart(ctx context.Context, state phase.State) error {
	_, err := c.findWrongHost(ctx, state, inUse(c.options.Hosts, state, phase.AllReads))
	return err
}

// WatchHosts asks each host for its site id until it has answered. It returns when ctx ends, or as soon as a host is wrong.
func (m *Member) WatchHosts(ctx context.Context) (err error) {
	unchecked := m.control.options.Hosts
	for {
		state := m.State()
		if unchecked, err = m.control.findWrongHost(ctx, state, inUse(unchecked, state, phase.MySQL)); err != nil {
			return err
		}
		if periodic.Sleep(ctx, time.Second) != nil {
			return nil
		}
	}
}

// findWrongHost returns an error if a host is known to be wrong, and otherwise the hosts that could not be checked.
// A blank keyspace counts as one of those while MySQL can serve.
func (c *Control) findWrongHost(ctx context.Context, state phase.State, hosts []Host) (unchecked []Host, err error) {
	results := make([]error, len(hosts))
	var checks sync.WaitGroup
	for i, h := range hosts {
		checks.Go(func() { results[i] = c.checkHost(ctx, h, state, probeTimeout) })
	}
	checks.Wait()
	for i, result := range results {
		_, refused := errors.AsType[*phase.Refusal](result)
		needed := hosts[i].Kind == phase.Server || state.Rung >= phase.AllReads
		if refused || errors.Is(result, driver.ErrNewerFormat) || (needed && errors.Is(result, errBlank)) {
			return nil, result
		}
		if result != nil {
			unchecked = append(unchecked, hosts[i])
		}
	}
	return unchecked, nil
}
