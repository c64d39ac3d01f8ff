package console

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/crossfade/crossfade/internal/app/status"
	"github.com/crossfade/crossfade/internal/intake/kafka"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/migration/phase"
)

// overview is all that the first page shows, apart from its charts.
type overview struct {
	// Time is the tracker's clock, from which the page computes ages.
	Time     time.Time     `json:"time"`
	Instance string        `json:"instance"`
	Status   status.Status `json:"status"`
	// Only names the store of a site that has just one, and so no ladder.
	Only string `json:"only,omitempty"`
	ladder
	QuarantineHolds bool          `json:"quarantine_holds"`
	OldTables       int           `json:"old_tables"`
	HasRollups      bool          `json:"has_rollups"`
	HasCaches       bool          `json:"has_caches"`
	Kafka           *kafka.Status `json:"kafka,omitzero"` // this tracker's share
}

// overview shares one answer between concurrent requests that have read the same revision of the state.
func (c *Console) overview(ctx context.Context, _ *http.Request) (overview, error) {
	state, err := c.site.Control.State(ctx)
	if err != nil {
		return overview{}, err
	}
	return share(ctx, &c.gathering, fmt.Sprint("overview ", state.Revision), func(ctx context.Context) (overview, error) { return c.gather(ctx, state) })
}

func (c *Console) gather(ctx context.Context, state phase.State) (overview, error) {
	current, err := status.Gather(ctx, c.site)
	if err != nil {
		return overview{}, err
	}
	if c.site.Config.HTTP.Tokens != nil {
		hideUsers(current.Trackers)
	}
	state.Position = current.Position // the status was read later
	o := overview{
		Time: time.Now().UTC(), Instance: c.site.Config.Instance, Status: current,
		QuarantineHolds: current.QuarantineHolds, OldTables: len(state.Parts(phase.Table)),
		HasRollups: len(c.site.Config.Rollups) > 0, HasCaches: len(c.site.Config.Caches) > 0,
	}
	switch {
	case c.site.Embedded:
		o.Only = "embedded"
	case state.Retired:
		o.Only = "cassandra"
	case len(state.Parts(phase.Keyspace)) == 0:
		o.Only = "mysql"
	default:
		o.ladder = newLadder(state, current)
	}
	if c.kafka != nil {
		o.Kafka = new(c.kafka.Status())
	}
	return o, nil
}

// hideUsers removes user ids, which the operate right does not give access to.
func hideUsers(trackers []status.Tracker) {
	for _, tracker := range trackers {
		for i := range tracker.HotUsers {
			tracker.HotUsers[i] = "(named by migrator status)"
		}
	}
}

type indexList struct {
	Indexes []string `json:"indexes"`
}

func (c *Console) indexes(context.Context, *http.Request) (names indexList, _ error) {
	for _, index := range c.site.Config.Indexes {
		names.Indexes = append(names.Indexes, index.Name)
	}
	return names, nil
}

func (c *Console) history(ctx context.Context, _ *http.Request) (list[control.Change], error) {
	changes, err := c.site.Control.History(ctx)
	slices.Reverse(changes)
	return firstOf(changes), err
}
