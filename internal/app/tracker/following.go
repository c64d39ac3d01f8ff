package tracker

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/crossfade/crossfade/internal/app/status"
	"github.com/crossfade/crossfade/internal/base/scrape"
)

var (
	followerLabels = []string{"server", "consumer"}

	uncoveredGauge = scrape.NewGauge("crossfade_old_tables_uncovered", "1 while Cassandra may lack changes to old tables that were not followed.")
	stateGauge     = scrape.NewGauge("crossfade_follower_state", "Always 1; the label names the follower's state.", "server", "consumer", "state")
	troubledGauge  = scrape.NewGauge("crossfade_follower_troubled", "1 while the follower is behind, fails, or has lost the use of the log.", followerLabels...)
	lagGauge       = scrape.NewGauge("crossfade_follower_lag_seconds", "How long ago the follower last had all that was committed.", followerLabels...)
	changesGauge   = scrape.NewGauge("crossfade_follower_changes", "Changes that the follower has applied, repeats included.", followerLabels...)
	gapsGauge      = scrape.NewGauge("crossfade_follower_gaps", "Open gaps that need a repair.", followerLabels...)
	unreadGauge    = scrape.NewGauge("crossfade_follower_log_unread_bytes", "The binary log after the follower's position.", followerLabels...)
	retainedGauge  = scrape.NewGauge("crossfade_follower_log_retained_bytes", "The binary log before the follower's position.", followerLabels...)
	leftGauge      = scrape.NewGauge("crossfade_follower_log_left_seconds", "How long the server's retention keeps what the follower has not read.", followerLabels...)
)

func followingMetrics(recent func() *status.Following) prometheus.Collector {
	return scrape.Collector(func(metrics chan<- prometheus.Metric) {
		following := recent()
		if following == nil {
			return
		}
		metrics <- uncoveredGauge.If(len(following.Uncovered) > 0)
		for _, follower := range following.Followers {
			collectFollower(metrics, follower)
		}
	}, uncoveredGauge, stateGauge, troubledGauge, lagGauge, changesGauge, gapsGauge, unreadGauge, retainedGauge, leftGauge)
}

func collectFollower(metrics chan<- prometheus.Metric, f status.Follower) {
	metrics <- stateGauge.At(1, f.Server, f.Consumer, string(f.State))
	metrics <- troubledGauge.If(f.Troubled, f.Server, f.Consumer)
	if f.LagSeconds == nil {
		return
	}
	gaps := 0
	for _, gap := range f.Gaps {
		if gap.NeedsRepair {
			gaps++
		}
	}
	metrics <- gapsGauge.At(float64(gaps), f.Server, f.Consumer)
	metrics <- lagGauge.At(*f.LagSeconds, f.Server, f.Consumer)
	metrics <- changesGauge.At(float64(f.Changes), f.Server, f.Consumer)
	if f.Log == nil {
		return
	}
	metrics <- unreadGauge.At(float64(f.Log.UnreadBytes), f.Server, f.Consumer)
	metrics <- retainedGauge.At(float64(f.Log.RetainedBytes), f.Server, f.Consumer)
	if f.Log.LeftSeconds != nil {
		metrics <- leftGauge.At(*f.Log.LeftSeconds, f.Server, f.Consumer)
	}
}
