package phase_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository/composite"
)

var rewrite = flag.Bool("rewrite", false, "store the output of each scenario's commands in its file")

// TestScenarios plays the files in testdata/phases, whose README describes them.
func TestScenarios(t *testing.T) {
	files, err := filepath.Glob("../../../testdata/phases/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no scenarios: %v", err)
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			want, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			got := play(t, string(want))
			if *rewrite {
				if err := os.WriteFile(file, []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
			} else if got != string(want) {
				t.Errorf("the output has changed; run with -rewrite and read the diff. It is now:\n%s", got)
			}
		})
	}
}

// scenario is a site without stores or processes. Its commands apply the rules as package control does.
type scenario struct {
	t        *testing.T
	out      strings.Builder
	now      time.Time
	config   phase.Config
	state    phase.State
	facts    phase.Facts // Reports holds the running trackers
	frozen   []string
	verifier []phase.FencingToken // of the verification that is under way
}

// play returns the script with the present output after each command.
func play(t *testing.T, script string) string {
	s := &scenario{t: t, now: origin}
	for line := range strings.Lines(script) {
		command, isCommand := strings.CutPrefix(line, "> ")
		if isCommand || line == "\n" || strings.HasPrefix(line, "#") {
			s.out.WriteString(line)
		}
		if isCommand {
			s.now = s.now.Add(time.Minute)
			if err := s.run(strings.Fields(command)); err != nil {
				s.say("%v", err)
			}
			s.heartbeat()
		}
	}
	return s.out.String()
}

func (s *scenario) say(text string, args ...any) { fmt.Fprintf(&s.out, text+"\n", args...) }

// store keeps the result of a rule, unless that is a refusal.
func (s *scenario) store(next phase.State, err error) error {
	if err == nil {
		s.state = next
	}
	return err
}

// heartbeat has each tracker report the current generation, unless it is frozen.
func (s *scenario) heartbeat() {
	for i, report := range s.facts.Reports {
		if !slices.Contains(s.frozen, report.Instance) {
			s.facts.Reports[i].Generation = s.state.Generation
		}
	}
}

func (s *scenario) run(words []string) error {
	command, args := words[0], words[1:]
	if len(args) > 0 {
		command, args = command+" "+args[0], args[1:]
	}
	switch command {
	case "migrator init":
		return s.init(args)
	case "migrator phase":
		return s.move(args[0], args[1:])
	case "migrator backfill":
		return s.backfill(slices.Contains(args, "--reverse"))
	case "migrator quarantine":
		s.state.Quarantine.Accepted = s.state.Quarantine.Fingerprint
	case "migrator retire":
		return s.store(s.state.Retire(s.facts.Reports))
	case "migrator status":
		s.status()
	case "verifier starts":
		return s.startVerification()
	case "verifier ends":
		return s.endVerification(args)
	case "verifier run":
		if err := s.startVerification(); err != nil {
			return err
		}
		return s.endVerification(nil)
	case "verifier quarantines":
		s.state.Quarantine = phase.Quarantine{Rows: s.number(args[0]), Fingerprint: uint64(s.now.Unix())}
	case "tracker starts":
		s.removeLease(args[0])
		s.facts.Reports = append(s.facts.Reports, phase.Report{Instance: args[0], Parts: s.config.Keys()})
	case "tracker freezes":
		s.frozen = append(s.frozen, args[0])
	case "tracker resumes":
		s.frozen = slices.DeleteFunc(s.frozen, func(name string) bool { return name == args[0] })
	case "lease ends":
		s.removeLease(args[0])
	case "debt is":
		s.facts.Debt = s.number(args[0])
	case "cassandra fails":
		s.facts.CassandraProblem = "Cassandra does not answer"
	case "cassandra recovers":
		s.facts.CassandraProblem = ""
	case "tables unfollowed":
		s.facts.Tables.Stale = nil
		for _, table := range args {
			s.facts.Tables.Stale = append(s.facts.Tables.Stale, phase.Blocker{
				Gate: phase.GateTables, Reason: table + " changed, and its follower is not keeping up", Next: "migrator backfill --follow",
			})
		}
	case "read differs":
		s.state, _ = s.state.RecordMismatch(sidesIn(args))
	case "pod misses":
		s.observe(phase.View{Missed: args})
	case "pod gets":
		s.observe(phase.View{Reached: args})
	case "pod catches":
		return s.catchUp()
	default:
		s.t.Fatalf("there is no command %q", command)
	}
	return nil
}

func (s *scenario) number(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		s.t.Fatal(err)
	}
	return n
}

func sidesIn(words []string) [2]bool {
	return [2]bool{slices.Contains(words, "mysql"), slices.Contains(words, "cassandra")}
}

func (s *scenario) removeLease(name string) {
	s.facts.Reports = slices.DeleteFunc(s.facts.Reports, func(r phase.Report) bool { return r.Instance == name })
}

// init records a config. Any word but mysql and cassandra names a pod.
func (s *scenario) init(words []string) error {
	var c phase.Config
	for _, word := range words {
		switch word {
		case "mysql":
			c.Parts = append(c.Parts, phase.Part{Kind: phase.Server, Name: "main"})
		case "cassandra":
			c.Parts = append(c.Parts, keyspace)
		default:
			c.Parts = append(c.Parts, phase.Part{Kind: phase.DataCentre, Name: word})
		}
	}
	if s.state.Site == "" {
		s.config, s.state = c, inUse(c)
		return nil
	}
	next, changes, err := s.state.Reconfigure(c, nil, s.now)
	if err != nil {
		return err
	}
	s.config, s.state = c, next
	for _, change := range changes {
		s.say("%s", change)
	}
	return nil
}

func (s *scenario) move(name string, args []string) error {
	var move phase.Move
	var percent *int
	var instances []string
	for option := range slices.Chunk(args, 2) {
		switch option[0] {
		case "--percent":
			percent = new(int(s.number(option[1])))
		case "--instances":
			instances = strings.Split(option[1], ",")
		case "--override":
			for gate := range strings.SplitSeq(option[1], ",") {
				move.Override = append(move.Override, phase.Gate(gate))
			}
		default:
			s.t.Fatalf("there is no option %q", option[0])
		}
	}
	var err error
	if move.To, err = phase.Parse(name, percent, instances); err != nil {
		return err
	}
	return s.walk(move)
}

func (s *scenario) walk(move phase.Move) error {
	for !s.state.Equal(move.To) {
		if err := s.store(s.state.Step(move, s.facts, s.now)); err != nil {
			return err
		}
		s.say("rung %d: %s", s.state.Rung, s.state.Position)
		s.heartbeat()
	}
	return nil
}

func (s *scenario) backfill(reverse bool) error {
	target := composite.New
	if reverse {
		target = composite.Old
	}
	if reverse && s.state.Rung == phase.Cassandra {
		if err := s.walk(phase.Move{To: phase.At(phase.AllReads)}); err != nil {
			return err
		}
	}
	token, err := s.state.StartBackfill(target, s.facts.Reports)
	if err != nil {
		return err
	}
	s.say("copied %s to %s", phase.StoreName(token.Source), phase.StoreName(token.Target))
	return s.store(s.state.RecordBackfill(token, s.now))
}

func (s *scenario) startVerification() error {
	s.verifier = nil
	for _, comparison := range s.state.Comparisons() {
		token, err := s.state.StartComparison(comparison, s.facts.Reports)
		if err != nil {
			return err
		}
		s.verifier = append(s.verifier, token)
	}
	return nil
}

func (s *scenario) endVerification(words []string) error {
	wrong := sidesIn(words)
	for _, token := range s.verifier {
		record := s.state.RecordVerdict
		if token.Peer != "" {
			record = s.state.RecordMatch
		}
		if err := s.store(record(token, wrong, s.now)); err != nil {
			return err
		}
		s.say("%s", phase.Verdict(token, wrong))
	}
	return nil
}

// observe applies what a tracker in the first pod has seen.
func (s *scenario) observe(view phase.View) {
	view.From, view.Home = s.state.Pods[0].Name, true
	next, changes := s.state.Observe(view, s.facts.Reports, s.now)
	s.state = next
	for _, change := range changes {
		s.say("%s", change)
	}
}

func (s *scenario) catchUp() error {
	comparison, needed := s.state.NextCatchUp()
	if !needed {
		s.say("no pod is catching up")
		return nil
	}
	token, err := s.state.StartComparison(comparison, s.facts.Reports)
	if err != nil {
		return err
	}
	s.say("made %s equal to %s", comparison.Pod, comparison.Peer)
	return s.store(s.state.RecordMatch(token, [2]bool{}, s.now))
}

func (s *scenario) status() {
	plan := s.state.Plan("a")
	s.say("phase      %s%s", s.state.Position, when(s.state.Retired, ", MySQL retired"))
	s.say("writes    %s%s%s", when(plan.WriteOld, " MySQL"), when(plan.WriteNew, " Cassandra"), when(plan.Owe, " (or debt)"))
	s.say("reads      %d%% from Cassandra%s", plan.ReadPercent, when(plan.Fallback, ", with MySQL as the fallback"))
	s.say("MySQL      %s", describe(s.state.MySQL))
	s.say("Cassandra  %s", describe(s.state.Cassandra))
	for _, pod := range s.state.Pods {
		s.say("pod %-6s %s%s%s", pod.Name, pod.Stage, when(!pod.Verified.IsZero(), ", verified"), when(pod.Sole, ", may hold the only copy of some events"))
	}
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func describe(e phase.Evidence) string {
	switch {
	case e.Damaged:
		return "damaged"
	case e.Differs:
		return "differs"
	case e.Complete():
		return "complete"
	case e.IsBackfilled():
		return "backfilled, not verified"
	default:
		return "not backfilled"
	}
}
