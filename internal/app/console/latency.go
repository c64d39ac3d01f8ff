package console

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
)

const durationMetric = "crossfade_store_duration_seconds"

// durations is a reading of this tracker's histograms of calls to the stores.
type durations map[call]histogram

type call struct{ store, op string }

type histogram struct {
	bounds []float64 // seconds
	within []uint64  // calls up to each bound
	calls  uint64
}

func readDurations(metrics prometheus.Gatherer) durations {
	families, _ := metrics.Gather() // it returns the others if one metric fails
	all := durations{}
	for _, family := range families {
		if family.GetName() != durationMetric {
			continue
		}
		for _, metric := range family.GetMetric() {
			labels := map[string]string{}
			for _, label := range metric.GetLabel() {
				labels[label.GetName()] = label.GetValue()
			}
			if labels["store"] == "embedded" { // which the leases count on MySQL's side, too
				labels["store"] = "mysql"
			}
			h := histogram{calls: metric.GetHistogram().GetSampleCount()}
			for _, bucket := range metric.GetHistogram().GetBucket() {
				h.bounds, h.within = append(h.bounds, bucket.GetUpperBound()), append(h.within, bucket.GetCumulativeCount())
			}
			all[call{labels["store"], labels["op"]}] = h
		}
	}
	return all
}

// fill gives a sample the latencies of the calls since an earlier reading.
func (d durations) fill(s *sample, earlier durations) {
	p99 := func(store, op string) float64 {
		return 1000 * d[call{store, op}].quantile(0.99, earlier[call{store, op}])
	}
	s.MySQL.ReadP99, s.MySQL.WriteP99 = p99("mysql", "read"), p99("mysql", "write")
	s.Cassandra.ReadP99, s.Cassandra.WriteP99 = p99("cassandra", "read"), p99("cassandra", "write")
}

// quantile interpolates within a bucket, as Prometheus does. It returns 0 if there was no call since earlier.
func (h histogram) quantile(q float64, earlier histogram) float64 {
	if h.calls == earlier.calls {
		return 0
	}
	within := slices.Clone(h.within)
	for i, count := range earlier.within {
		within[i] -= count
	}
	rank, lower, below := q*float64(h.calls-earlier.calls), 0.0, 0.0
	for i, upper := range h.bounds {
		count := float64(within[i])
		if count >= rank {
			return lower + (upper-lower)*(rank-below)/(count-below)
		}
		lower, below = upper, count
	}
	return lower
}
