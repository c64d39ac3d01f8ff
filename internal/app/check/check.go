// Package check looks at a config's servers and old tables before a migration, and changes nothing.
package check

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/crossfade/crossfade/internal/base/bytesize"
	"github.com/crossfade/crossfade/internal/config"
)

// Level says how much a finding matters.
type Level string

// The levels. A Failure is something that would stop a migration or lose events.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Failure Level = "failure"
)

// Finding is one thing that was looked at.
type Finding struct {
	Level Level `json:"level"`
	// Subject is a server, or server/table.
	Subject string `json:"subject"`
	Topic   string `json:"topic"`
	Text    string `json:"text"`
	// Examples are rows or values that show it.
	Examples []string `json:"examples,omitempty"`
	Fix      string   `json:"fix,omitempty"`
}

// Report is all that a check found.
type Report struct {
	// Verdict is the gravest level among the findings, which come grouped by subject.
	Verdict  Level     `json:"verdict"`
	Findings []Finding `json:"findings"`
	Estimate Estimate  `json:"estimate"`
	// Proposal is YAML that maps the tables which the config does not, to paste at the end of its mysql section.
	Proposal string `json:"proposal,omitempty"`
}

// Run checks every server at once. With full it reads all of each old table, and otherwise a bounded sample.
// It fails only if ctx ends.
func Run(ctx context.Context, cfg *config.Config, full bool) (Report, error) {
	var servers []*server
	var checks sync.WaitGroup
	if cfg.MySQL != nil {
		for _, configured := range cfg.MySQL.Servers {
			s := &server{Server: configured, cfg: cfg, full: full, notes: notes{subject: "mysql " + configured.Name}}
			servers = append(servers, s)
			checks.Go(func() { s.check(ctx) })
		}
	}
	keyspace := &keyspace{Cassandra: cfg.Cassandra, notes: notes{subject: "cassandra"}}
	broker := &notes{subject: "kafka"}
	if cfg.Cassandra != nil {
		checks.Go(func() { keyspace.check(ctx) })
	} else if cfg.MySQL != nil {
		keyspace.warn("connection", "the config has no cassandra section, so there is nowhere to migrate to yet").fix("add cassandra: {hosts: [HOST], keyspace: NAME}")
	}
	if cfg.Kafka != nil {
		checks.Go(func() { checkKafka(ctx, cfg, broker) })
	}
	checks.Wait()

	report := Report{Verdict: OK, Findings: []Finding{}, Estimate: estimate(servers, keyspace.copies)}
	for _, s := range servers {
		s.checkLogRetention(timeText(report.Estimate.Seconds))
		report.Findings = append(report.Findings, s.findings...)
	}
	report.Findings = slices.Concat(report.Findings, keyspace.findings, broker.findings)
	for _, finding := range report.Findings {
		if finding.Level == Failure || report.Verdict == OK {
			report.Verdict = finding.Level
		}
	}
	var err error
	if report.Proposal, err = proposal(cfg, servers); err != nil {
		return report, err
	}
	return report, ctx.Err()
}

// notes collects the findings on one subject.
type notes struct {
	subject  string
	findings []Finding
}

// add returns the finding, which may be filled in until the next is added.
func (n *notes) add(level Level, topic, text string, args ...any) *Finding {
	n.findings = append(n.findings, Finding{Level: level, Subject: n.subject, Topic: topic, Text: fmt.Sprintf(text, args...)})
	return &n.findings[len(n.findings)-1]
}

func (n *notes) ok(topic, text string, args ...any) *Finding { return n.add(OK, topic, text, args...) }

func (n *notes) warn(topic, text string, args ...any) *Finding {
	return n.add(Warning, topic, text, args...)
}

func (n *notes) fail(topic, text string, args ...any) *Finding {
	return n.add(Failure, topic, text, args...)
}

func (f *Finding) fix(text string, args ...any) { f.Fix = fmt.Sprintf(text, args...) }

func (f *Finding) showing(examples []string) *Finding {
	f.Examples = examples
	return f
}

// maxExamples bounds the examples of one finding.
const maxExamples = 5

// isOlder compares a version such as 8.4.2-log with a major and a minor one.
func isOlder(version string, major, minor int) bool {
	var has [2]int
	_, _ = fmt.Sscanf(version, "%d.%d", &has[0], &has[1]) // one that cannot be read counts as older
	return slices.Compare(has[:], []int{major, minor}) < 0
}

// assumedWrites is the entries a second that Cassandra is taken to accept. A check cannot measure that without writing.
const assumedWrites = 50_000

// Estimate is the expected size and time of a backfill.
type Estimate struct {
	Rows int64 `json:"rows"`
	// Exact is set if Rows was counted.
	Exact bool `json:"exact"`
	// Entries counts each event once in its user's history, and once in each of its lookups.
	Entries int64 `json:"entries"`
	// Bytes is their size before compression, in all Replicas together.
	Bytes    int64 `json:"bytes"`
	Replicas int   `json:"replicas"`
	// Seconds is the longer of the slowest server's scan, as measured, and of writing at AssumedWrites entries a second.
	Seconds       float64 `json:"seconds"`
	ScanSeconds   float64 `json:"scan_seconds"`
	AssumedWrites int     `json:"assumed_writes"`
}

func estimate(servers []*server, replicas int) Estimate {
	e := Estimate{Exact: true, Replicas: max(replicas, 1), AssumedWrites: assumedWrites}
	for _, s := range servers {
		var scanSeconds float64
		for _, table := range s.estimates {
			e.Rows += table.Rows
			e.Entries += table.Entries
			e.Bytes += table.Bytes * int64(e.Replicas)
			e.Exact = e.Exact && table.Exact
			scanSeconds += table.ScanSeconds
		}
		e.ScanSeconds = max(e.ScanSeconds, scanSeconds)
	}
	e.Seconds = max(e.ScanSeconds, float64(e.Entries)/assumedWrites)
	return e
}

// Lines explains the estimate.
func (e Estimate) Lines() []string {
	about := "about "
	if e.Exact {
		about = ""
	}
	return []string{
		fmt.Sprintf("%s%d rows make %[1]s%[3]d entries in histories and lookups", about, e.Rows, e.Entries),
		fmt.Sprintf("about %s in Cassandra before compression, at replication %d", bytesize.Text(e.Bytes), e.Replicas),
		fmt.Sprintf("about %s to copy: scanning takes %s at the measured rate, and Cassandra is assumed to take %d entries a second",
			timeText(e.Seconds), timeText(e.ScanSeconds), e.AssumedWrites),
	}
}

func timeText(seconds float64) time.Duration { return time.Duration(math.Ceil(seconds)) * time.Second }
