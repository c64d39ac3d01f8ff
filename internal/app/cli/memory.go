package cli

import (
	"os"
	"runtime/debug"
)

// Where the garbage collector aims to keep a process. Little of that is live, so collecting only on nearing it costs
// much less CPU than Go's default. A job has more windows under way than a tracker.
const (
	TrackerMemory = 200 << 20
	JobMemory     = 400 << 20
)

// tuneMemory leaves alone what the environment sets.
func tuneMemory(target int64) {
	if os.Getenv("GOMEMLIMIT") == "" && os.Getenv("GOGC") == "" {
		debug.SetMemoryLimit(target)
		debug.SetGCPercent(400)
	}
}
