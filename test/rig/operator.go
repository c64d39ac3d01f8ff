//go:build linux

package rig

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/crossfade/crossfade/internal/testenv"
)

// Status runs `migrator status`. It logs nothing, as tests poll it.
func (s *Site) Status() Status {
	s.T.Helper()
	result := s.Try("migrator status --json")
	if result.Code != 0 {
		result.Exits(0)
	}
	return Object[Status](result)
}

// AwaitStatus waits for a status that meets a condition, and returns it.
func (s *Site) AwaitStatus(what string, holds func(Status) bool) (status Status) {
	s.T.Helper()
	testenv.AwaitNoError(s.T, func() error {
		status = s.Status()
		if !holds(status) {
			return fmt.Errorf("still waiting for %s, and the status is %+v", what, status)
		}
		return nil
	})
	return status
}

// History runs `migrator history`.
func (s *Site) History() []Change {
	s.T.Helper()
	return Object[struct {
		History []Change `json:"history"`
	}](s.Try("migrator history --json")).History
}

// Refused runs a command that just these gates must refuse, naming the command that comes next, and moving nothing.
// Any slow moment in dual-write leaves a debt, so unless that gate is among them it asks again until that is paid.
func (s *Site) Refused(line, next string, gates ...string) (failure Failure) {
	s.T.Helper()
	before := s.Status()
	testenv.Await(s.T, "the debt to be paid", func() bool {
		s.T.Helper()
		failure = Object[Failure](s.Try(line + " --json").Exits(1))
		return !failure.Blockers.Include("debt") || slices.Contains(gates, "debt")
	})
	if len(failure.Blockers) != len(gates) || !failure.Blockers.Include(gates...) || failure.Next != next {
		s.T.Fatalf("`%s` was refused by %v with the next command %q, want %v and %q", line, failure.Blockers, failure.Next, gates, next)
	}
	if after := s.Status(); after.Phase != before.Phase || after.Percent != before.Percent {
		s.T.Fatalf("`%s` was refused, yet the site went from %s %d%% to %s %d%%", line, before.Phase, before.Percent, after.Phase, after.Percent)
	}
	return failure
}

// Backfill runs `migrator backfill`, whose totals must balance and cover all that was acknowledged before, and is not erased.
func (s *Site) Backfill(flags string) Totals {
	s.T.Helper()
	began := s.Ledger.Mark()
	totals := Object[Totals](s.Run("migrator backfill --json " + flags))
	if rows := s.Ledger.stillStored(began); totals.Read < rows || totals.Read != totals.Written+totals.Expired || totals.Quarantined != 0 {
		s.T.Fatalf("the backfill of at least %d rows gave %+v", rows, totals)
	}
	return totals
}

// Verify runs `verifier run`, which must find the stores equal.
func (s *Site) Verify() Verdict {
	s.T.Helper()
	verdict := Object[Verdict](s.Run("verifier run --json"))
	if verdict.Checked == 0 || verdict != (Verdict{Verdict: "equal", Checked: verdict.Checked}) {
		s.T.Fatalf("the verifier gave %+v", verdict)
	}
	return verdict
}

// Import stores events from the ledger with `tracker import`, and acknowledges them.
func (s *Site) Import(events ...Event) {
	s.T.Helper()
	s.WriteFile("import.jsonl", JSONLines(events...))
	result := Object[struct {
		Accepted int `json:"accepted"`
		Rejected int `json:"rejected"`
	}](s.Run("tracker import --json import.jsonl"))
	if result.Accepted != len(events) || result.Rejected != 0 {
		s.T.Fatalf("the import of %d events gave %+v", len(events), result)
	}
	s.Ledger.Acknowledge(events...)
}

// JSONLines encodes events for a POST, a file or a Kafka record.
func JSONLines(events ...Event) []byte {
	var text bytes.Buffer
	for _, event := range events {
		_ = json.NewEncoder(&text).Encode(event) // an Event always encodes
	}
	return text.Bytes()
}
