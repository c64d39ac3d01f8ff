//go:build linux

package rig

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"
)

// Result is how a command ended.
type Result struct {
	t              testing.TB
	line           string
	Code           int
	Stdout, Stderr string
	Took, CPU      time.Duration
}

// Exits fails the test unless the command ended with this code, and logs it otherwise.
func (r Result) Exits(code int) Result {
	r.t.Helper()
	if r.Code != code {
		r.t.Fatalf("`%s` exited with %d, want %d:\n%s%s", r.line, r.Code, code, r.Stdout, r.Stderr)
	}
	r.t.Logf("%s $ %s (%s)\n%.1200s", clock(), r.line, r.Took.Round(time.Millisecond), strings.TrimSpace(r.Stderr+r.Stdout))
	return r
}

// Says fails the test unless the command printed each text.
func (r Result) Says(texts ...string) Result {
	r.t.Helper()
	for _, text := range texts {
		if !strings.Contains(r.Stdout+r.Stderr, text) {
			r.t.Fatalf("`%s` did not say %q:\n%s%s", r.line, text, r.Stdout, r.Stderr)
		}
	}
	return r
}

// Object decodes the one JSON object that a command printed. Every field of T must be there, unless it is omitzero.
func Object[T any](r Result) (value T) {
	r.t.Helper()
	var printed, required map[string]json.RawMessage
	zero, err := json.Marshal(value)
	must(r.t, err)
	must(r.t, json.Unmarshal(zero, &required))
	if err := json.Unmarshal([]byte(r.Stdout), &printed); err != nil {
		r.t.Fatalf("`%s` did not print one JSON object: %v\n%s", r.line, err, r.Stdout)
	}
	for key := range required {
		if raw := printed[key]; raw == nil || string(raw) == "null" {
			r.t.Fatalf("`%s` printed no %q:\n%s", r.line, key, r.Stdout)
		}
	}
	must(r.t, json.Unmarshal([]byte(r.Stdout), &value))
	return value
}

// Lines decodes the JSON objects that a command printed, one a line.
func Lines[T any](r Result) (values []T) {
	r.t.Helper()
	for line := range strings.Lines(r.Stdout) {
		r.Stdout = line
		values = append(values, Object[T](r))
	}
	return values
}

// The types below spell out the commands' JSON again, so that a change to it fails a test.

// Status is the output of `migrator status`.
type Status struct {
	Phase     string   `json:"phase"`
	Percent   int      `json:"percent"`
	Debt      int64    `json:"debt"`
	Blockers  Blockers `json:"blockers"`
	Next      string   `json:"next"`
	Back      string   `json:"back"`
	Retired   bool     `json:"retired"`
	Problems  []string `json:"problems"`
	Notes     []string `json:"notes"`
	Cassandra struct {
		Backfilled, Verified time.Time
	} `json:"cassandra"`
	Trackers  []struct{ Instance, State string }   `json:"trackers"`
	Jobs      []struct{ Read int }                 `json:"jobs"`
	Health    struct{ Compared, Mismatched int64 } `json:"health"`
	Followers []Follower                           `json:"followers,omitzero"`
}

// Follower is where one consumer stands in one server's binary log.
type Follower struct {
	Server, Consumer, State string
	Changes                 int
	Gaps                    []struct{ Kind, Reason, Next string }
}

// Following returns the followers that apply changes to Cassandra, and keep up.
func (s Status) Following() []Follower {
	return slices.DeleteFunc(slices.Clone(s.Followers), func(f Follower) bool { return f.Consumer != "cassandra" || f.State != "current" })
}

// Blocker is a gate that is shut.
type Blocker struct{ Gate, Reason, Next string }

// Blockers lists the gates that are shut.
type Blockers []Blocker

// Include reports whether all these gates are shut.
func (b Blockers) Include(gates ...string) bool {
	for _, gate := range gates {
		if !slices.ContainsFunc(b, func(blocker Blocker) bool { return blocker.Gate == gate }) {
			return false
		}
	}
	return true
}

// Failure is the output of a command that was refused or stopped.
type Failure struct {
	Error    string   `json:"error"`
	Blockers Blockers `json:"blockers,omitzero"`
	Next     string   `json:"next"`
}

// Totals is the output of `migrator backfill`.
type Totals struct {
	Read        int `json:"read"`
	Written     int `json:"written"`
	Expired     int `json:"expired"`
	Quarantined int `json:"quarantined"`
}

// Verdict is the output of `verifier run`.
type Verdict struct {
	Verdict  string `json:"verdict"`
	Checked  int    `json:"checked"`
	Missing  int    `json:"missing"`
	Extra    int    `json:"extra"`
	Repaired int    `json:"repaired"`
}

// Change is an entry of `migrator history`.
type Change struct {
	Actor, Action, Phase, Reason string
	Evidence, Override           []string
}
