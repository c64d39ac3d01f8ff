package rollup

import (
	"time"

	"github.com/crossfade/crossfade/events"
	"github.com/crossfade/crossfade/internal/config"
)

// FreshReport is Freshness as the HTTP API and the command line print it, like the other reports here.
type FreshReport struct {
	FreshUntil       time.Time `json:"fresh_until"`
	RecentFreshUntil time.Time `json:"recent_fresh_until"`
	LagSeconds       float64   `json:"lag_seconds"`
}

func (f Freshness) report() FreshReport {
	return FreshReport{f.Until, f.RecentUntil, float64(time.Since(f.Until).Milliseconds()) / 1000}
}

// Report is an Answer.
type Report struct {
	Buckets          []Bucket  `json:"buckets"`
	From             time.Time `json:"from"`
	To               time.Time `json:"to"`
	Step             string    `json:"step"`
	StepSeconds      int64     `json:"step_seconds"`
	Tier             string    `json:"tier"`
	KeptFrom         time.Time `json:"kept_from,omitzero"`
	IncompleteBefore time.Time `json:"incomplete_before,omitzero"`
	Problem          string    `json:"problem,omitempty"`
	FreshReport
}

// Report returns the answer's printed form.
func (a Answer) Report() Report {
	r := Report{
		Buckets: append([]Bucket{}, a.Buckets...), From: withinYears(a.From), To: withinYears(a.To), KeptFrom: a.KeptFrom, FreshReport: a.Fresh.report(),
		Step: config.Duration(a.Step).String(), StepSeconds: int64(a.Step / time.Second), Tier: config.Duration(a.Tier).String(),
		IncompleteBefore: a.IncompleteBefore, Problem: a.Problem,
	}
	if len(r.Buckets) > 0 {
		r.Buckets[0].Time = withinYears(r.Buckets[0].Time)
	}
	return r
}

// withinYears keeps a time that was widened to a whole step within the years that RFC 3339 has.
func withinYears(t time.Time) time.Time {
	return time.Unix(min(max(t.Unix(), events.MinTime.Unix()), events.MaxTime.Unix()), 0).UTC()
}

// KeysReport is a KeyPage.
type KeysReport struct {
	Keys []Series `json:"keys"`
	Next string   `json:"next,omitempty"`
	FreshReport
}

// Report returns the page's printed form.
func (p KeyPage) Report() KeysReport {
	return KeysReport{append([]Series{}, p.Series...), p.Next, p.Fresh.report()}
}

// ListReport is the result of List.
type ListReport struct {
	Rollups []InfoReport `json:"rollups"`
	FreshReport
}

// InfoReport is an Info.
type InfoReport struct {
	Name     string       `json:"name"`
	Index    string       `json:"index"`
	Value    string       `json:"value,omitempty"`
	Type     string       `json:"type,omitempty"`
	Tiers    []TierReport `json:"tiers"`
	State    string       `json:"state"`
	Problems []string     `json:"problems,omitempty"`
}

// TierReport is a Tier.
type TierReport struct {
	Step             string `json:"step"`
	StepSeconds      int64  `json:"step_seconds"`
	Retention        string `json:"retention,omitempty"`
	RetentionSeconds int64  `json:"retention_seconds,omitzero"`
}

// ReportList returns the printed form of what List returned.
func ReportList(infos []Info, fresh Freshness) ListReport {
	list := ListReport{Rollups: []InfoReport{}, FreshReport: fresh.report()}
	for _, info := range infos {
		r := InfoReport{Name: info.Name, Index: info.Index, Value: info.Value, Type: info.Type, State: "building", Problems: info.Problems}
		if info.Rebuilding {
			r.State = "rebuilding"
		} else if info.Built {
			r.State = "built"
		}
		for _, t := range info.Tiers {
			tier := TierReport{Step: config.Duration(t.Step).String(), StepSeconds: int64(t.Step / time.Second), RetentionSeconds: int64(t.Retention / time.Second)}
			if t.Retention != 0 {
				tier.Retention = config.Duration(t.Retention).String()
			}
			r.Tiers = append(r.Tiers, tier)
		}
		list.Rollups = append(list.Rollups, r)
	}
	return list
}
