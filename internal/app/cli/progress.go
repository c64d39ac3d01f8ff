package cli

import (
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/crossfade/crossfade/internal/migration/job"
	"github.com/crossfade/crossfade/internal/serving/advice"
)

// statusLine shows progress: on a terminal one line that changes, and in a log a line every ten seconds.
type statusLine struct {
	w        io.Writer
	width    int // 0 if w is not a terminal
	last     time.Time
	onScreen bool
}

func newStatusLine(w io.Writer) statusLine {
	line := statusLine{w: w, last: time.Now()}
	if file, ok := w.(*os.File); ok {
		line.width, _, _ = term.GetSize(int(file.Fd()))
	}
	return line
}

func (l *statusLine) show(text func() string) {
	switch waited := time.Since(l.last); {
	case l.width > 0 && waited >= 250*time.Millisecond:
		fmt.Fprintf(l.w, "\r\x1b[K%.*s", l.width-1, printable(text()))
		l.last = time.Now()
		l.onScreen = true
	case l.width <= 0 && waited >= 10*time.Second:
		fmt.Fprintln(l.w, printable(text()))
		l.last = time.Now()
	}
}

// clear makes room for other output.
func (l *statusLine) clear() {
	if l.onScreen {
		fmt.Fprint(l.w, "\r\x1b[K")
		l.onScreen = false
	}
}

// jobReporter returns an Options.Report that shows rate and ETA. The rate is that since this process joined the stage.
func (l *statusLine) jobReporter() func(job.Progress) {
	var first job.Progress
	var start time.Time
	var waiting bool
	return func(p job.Progress) {
		if p.Waiting != "" && !waiting {
			l.last = time.Time{} // say why at once
		}
		waiting = p.Waiting != ""
		if p.Job != first.Job || p.Stage != first.Stage {
			first, start = p, time.Now()
		}
		if p.SpansDone == p.Spans {
			l.clear()
			return
		}
		l.show(func() string {
			rate := float64(p.Scanned-first.Scanned) / time.Since(start).Seconds()
			text := fmt.Sprintf("%s (%s): %d of %d ranges, %d rows, %.0f rows/s, ETA %s, %d workers", p.Job, p.Stage, p.SpansDone, p.Spans, p.Scanned, rate, eta(p, rate), p.Workers)
			if p.Waiting != "" {
				text += "; waiting: " + p.Waiting
			}
			if p.Problem != "" {
				text += "; retrying: " + advice.Add(p.Problem)
			}
			return text
		})
	}
}

// eta uses the stores' estimate until the job has passed that, and then the share of the ranges that are done.
func eta(p job.Progress, rate float64) string {
	total := p.Estimate
	if total <= p.Scanned && p.SpansDone > 0 {
		total = p.Scanned * int64(p.Spans) / int64(p.SpansDone)
	}
	if total <= p.Scanned || rate <= 0 {
		return "unknown"
	}
	return "about " + time.Duration(float64(total-p.Scanned)/rate*float64(time.Second)).Round(time.Second).String()
}
