package check

import (
	"fmt"
	"math"
	"time"
)

// assumedWrites is the entries a second that Cassandra is taken to accept. A check cannot measure that without writing.
const assumedWrites = 50_000

// size is what one table adds to a backfill.
type size struct {
	rows, entries, bytes int64
	scan                 time.Duration // on one connection
	counted              bool
}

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
		var scan time.Duration
		for _, table := range s.sizes {
			e.Rows += table.rows
			e.Entries += table.entries
			e.Bytes += table.bytes * int64(e.Replicas)
			e.Exact = e.Exact && table.counted
			scan += table.scan
		}
		e.ScanSeconds = max(e.ScanSeconds, scan.Seconds())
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
		fmt.Sprintf("about %s in Cassandra before compression, at replication %d", sizeText(e.Bytes), e.Replicas),
		fmt.Sprintf("about %s to copy: scanning takes %s at the measured rate, and Cassandra is assumed to take %d entries a second",
			timeText(e.Seconds), timeText(e.ScanSeconds), e.AssumedWrites),
	}
}

func timeText(seconds float64) time.Duration { return time.Duration(math.Ceil(seconds)) * time.Second }

func sizeText(bytes int64) string {
	size, units := float64(bytes)/1024, []string{"KiB", "MiB", "GiB", "TiB"}
	for ; size >= 1024 && len(units) > 1; units = units[1:] {
		size /= 1024
	}
	return fmt.Sprintf("%.1f %s", size, units[0])
}
