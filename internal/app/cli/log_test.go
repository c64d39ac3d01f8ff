package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAnHourOfFailuresTakesALineAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		a := &App{Err: &out, logFormat: textLog}
		if err := a.openLog(); err != nil {
			t.Fatal(err)
		}
		for attempt := range 3600 {
			a.log.Warn("a write failed", "error", fmt.Errorf("from port %d", attempt), "since", time.Now())
			time.Sleep(time.Second)
		}
		for partition := range 12 {
			a.log.Warn("records were lost", "partition", partition)
			a.log.With("cache", partition).Warn("a load failed")
		}
		for text, want := range map[string]int{"a write failed": repeatBurst + 59, "records were lost": 12, "a load failed": 12} {
			if got := strings.Count(out.String(), text); got != want {
				t.Errorf("%q came %d times, want %d", text, got, want)
			}
		}
		if !strings.Contains(out.String(), "omitted=59\n") {
			t.Errorf("no count of what was left out in\n%s", &out)
		}
	})
}

func TestAllOfStandardErrorCanBeJSON(t *testing.T) {
	s := newShell(t, "")
	s.run("migrator status --log-format xml", ExitFailed, "text or json")
	t.Setenv(logFormatVariable, jsonLog)
	var out, log bytes.Buffer
	(&App{In: strings.NewReader(clicks), Out: &out, Err: &log}).Run(t.Context(), Tracker, []string{"import", "-", "--json"})
	var levels []string
	for line := range strings.Lines(log.String()) {
		var record struct{ Level, Msg string }
		if err := json.Unmarshal([]byte(line), &record); err != nil || record.Msg == "" {
			t.Errorf("%q: %v", line, err)
		}
		levels = append(levels, record.Level)
	}
	if fmt.Sprint(levels) != "[INFO ERROR]" || !strings.HasPrefix(out.String(), `{"accepted":2,`) {
		t.Errorf("want the rejected row and the failure in\n%s\nand the result alone in\n%s", &log, &out)
	}
}
