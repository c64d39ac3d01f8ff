package tracker

import (
	"context"

	"github.com/crossfade/crossfade/internal/analytics/alert"
	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/serving/httpapi"
)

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

// intake returns how each tracker is taking events in, or else why this one cannot tell.
func (t *tracker) intake(ctx context.Context) (fleet []alert.Intake, stalled string, err error) {
	if t.kafka != nil && !t.kafka.Status().Joined {
		return nil, "this tracker is not in the Kafka consumer group", nil
	}
	leases, err := t.Control.Leases(ctx)
	for _, lease := range leases {
		if lease.Role == site.RoleServe {
			fleet = append(fleet, alert.Intake{
				Instance: lease.Instance, Written: lease.Written, Lag: lease.Lag, Troubled: len(lease.Problems) > 0, Clock: lease.Renewed,
			})
		}
	}
	return fleet, "", err
}
