// Package tracker runs one tracker: the Kafka consumer, the HTTP API and the background work, under one lease.
package tracker

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/crossfade/crossfade/internal/analytics/alert"
	"github.com/crossfade/crossfade/internal/app/console"
	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/intake/ingest"
	"github.com/crossfade/crossfade/internal/intake/kafka"
	"github.com/crossfade/crossfade/internal/migration/control"
	"github.com/crossfade/crossfade/internal/serving/erasures"
	"github.com/crossfade/crossfade/internal/serving/httpapi"
)

// Options says how to serve.
type Options struct {
	// Listener is closed when Serve returns.
	Listener net.Listener
	// AcceptLostOffsets lets a partition continue although Kafka has deleted its next records.
	AcceptLostOffsets bool
}

type tracker struct {
	*site.Session
	address  string
	pipeline *ingest.Pipeline // into the stores
	kafka    *kafka.Client    // nil without Kafka
	registry *prometheus.Registry

	// Nothing is started until every part has opened, so that a failure closes nothing that is in use.
	routes []httpapi.Part
	loops  []func(context.Context) error // each works until its context ends, and stops the tracker if it fails
}

// Serve runs a tracker on an open site until ctx ends, and then drains.
func Serve(ctx context.Context, s *site.Site, options Options) error {
	defer options.Listener.Close()
	encryption, err := s.Config.HTTP.TLS.Server()
	if err != nil {
		return fmt.Errorf("http: %w", err)
	}
	scheme := "http://"
	if encryption != nil {
		scheme = "https://"
		options.Listener = tls.NewListener(options.Listener, encryption)
	} else if !s.Config.HTTP.OnLoopback() {
		s.Log.Warn("tokens and events cross the network unencrypted: set http.tls, unless the network is private")
	}
	var running atomic.Pointer[tracker]
	activity := func() control.Activity { return running.Load().activity() }
	return s.WithSession(ctx, control.RoleServe, activity, func(ctx context.Context, session *site.Session) (err error) {
		t := &tracker{Session: session, address: options.Listener.Addr().String(), pipeline: ingest.New(session, s.Log)}
		defer t.pipeline.Close()
		fields := s.Config.Events.Fields
		api := httpapi.Options{
			Reader: session.Repository, Writer: t.pipeline, Fields: fields, Hosts: s.Config.HTTP.Hosts, Ready: session.Member.Ready, Log: s.Log,
			Tokens: (*httpapi.Tokens)(s.Config.HTTP.Tokens), Written: t.pipeline.Written,
		}
		if s.Config.Kafka != nil {
			if t.kafka, err = kafka.New(*s.Config.Kafka, fields, s.Log); err != nil {
				return err
			}
			defer t.kafka.Close()
			t.kafka.Heed(s.Erasures().Recent)
			if options.AcceptLostOffsets {
				t.kafka.AcceptLostOffsets()
			}
			producer := ingest.New(t.kafka, s.Log)
			defer producer.Close()
			api.Writer, api.Written = producer, producer.Written
			api.Queued = true
			api.SizeCheck = t.kafka.SizeCheck
			t.loops = append(t.loops, func(ctx context.Context) error {
				return t.kafka.Consume(ctx, t.pipeline, func() bool { return session.Member.Ready() == nil })
			})
		}
		t.registry = t.metrics()
		if err := t.openRollups(); err != nil {
			return err
		}
		if err := t.openAlerts(); err != nil {
			return err
		}
		caches, err := s.OpenCaches()
		if err != nil {
			return err
		}
		caches.Register(t.registry)
		operator := console.New(s, t.kafka, session.Monitor)
		api.Registry = t.registry
		api.Parts = append(t.routes, caches.API(), erasures.API(s.Eraser()), operator.Part())
		running.Store(t)
		group, ctx := errgroup.WithContext(ctx)
		for _, loop := range t.loops {
			group.Go(func() error { return loop(ctx) })
		}
		group.Go(func() error { return httpapi.Serve(ctx, options.Listener, httpapi.New(api), s.Log) })
		group.Go(func() error { return session.RunTasks(ctx) })
		group.Go(func() error { return operator.Run(ctx) })
		where := "embedded store " + s.Config.Embedded.Path
		if !s.Embedded {
			where = session.Member.State().String()
		}
		s.Log.Info("serving", "url", scheme+t.address, "instance", s.Config.Instance, "on", where)
		return group.Wait()
	})
}

// activity returns what the lease says about this tracker. The tracker is nil until it has started.
func (t *tracker) activity() control.Activity {
	if t == nil {
		return control.Activity{}
	}
	stats := t.pipeline.Stats()
	activity := control.Activity{Address: t.address, Written: stats.Written}
	if stats.Failure != "" {
		activity.Problems = append(activity.Problems, "writes fail: "+stats.Failure)
	} else if stats.Stalled > 0 {
		activity.Problems = append(activity.Problems, fmt.Sprintf("events are waiting, and none has been stored for %s: check the stores and the network to them", stats.Stalled))
	}
	for _, hot := range stats.HotUsers {
		activity.HotUsers = append(activity.HotUsers, fmt.Sprintf("%q (%.0f%% of events)", hot.UserID, 100*hot.Share))
	}
	if t.kafka != nil {
		status := t.kafka.Status()
		activity.Kafka, activity.Lag = true, status.Lag
		activity.Problems = append(activity.Problems, status.Problems...)
	}
	return activity
}

func (t *tracker) openAlerts() error {
	service := alert.NewService(t.Config, t.Control, t.Rollups())
	t.routes = append(t.routes, service.API())
	if len(t.Config.Rollups) == 0 {
		return nil
	}
	worker, err := alert.NewWorker(service, alert.Options{Fleet: t.intake, Ready: t.Member.Ready, Queued: t.kafka != nil, Registry: t.registry, Log: t.Log})
	t.loops = append(t.loops, worker.Run)
	return err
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
