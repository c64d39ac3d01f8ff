package tracker

import (
	"context"

	"github.com/crossfade/crossfade/internal/analytics/alert"
	"github.com/crossfade/crossfade/internal/app/console"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/serving/httpapi"
)

// feature is a part of a tracker other than writing and reading events.
type feature struct {
	api []httpapi.Part
	// run, if not nil, works until ctx ends. An error stops the tracker.
	run func(ctx context.Context) error
}

func (t *tracker) alerts() (feature, error) {
	service := alert.NewService(t.Config, t.Control, t.Rollups())
	f := feature{api: []httpapi.Part{service.API()}}
	if len(t.Config.Rollups) == 0 {
		return f, nil
	}
	worker, err := alert.NewWorker(service, alert.Options{Fleet: t.intake, Ready: t.Member.Ready, Queued: t.kafka != nil, Registry: t.registry, Log: t.Log})
	f.run = worker.Run
	return f, err
}

// intake returns each tracker's progress in storing events, or else why this tracker cannot tell.
func (t *tracker) intake(ctx context.Context) (fleet []alert.Intake, stalled string, err error) {
	if t.kafka != nil && !t.kafka.Status().Joined {
		return nil, "this tracker is not in the Kafka consumer group", nil
	}
	leases, err := t.Control.Leases(ctx)
	for _, lease := range leases {
		if lease.Role == control.RoleServe {
			fleet = append(fleet, alert.Intake{
				Instance: lease.Instance, Written: lease.Written, Lag: lease.Lag, Troubled: len(lease.Problems) > 0, Clock: lease.Renewed,
			})
		}
	}
	return fleet, "", err
}

func (t *tracker) caches() (feature, error) {
	set, err := t.OpenCaches()
	if err != nil {
		return feature{}, err
	}
	set.Register(t.registry)
	return feature{api: []httpapi.Part{set.API()}}, nil
}

func (t *tracker) console() (feature, error) {
	c := console.New(t.Site, t.kafka, watchStores(t.registry, t.Monitor, storeNames(t.Sides)))
	return feature{api: []httpapi.Part{c.Part()}, run: c.Run}, nil
}
