package cli

import (
	"os"
	"runtime/debug"
)

// memoryTarget is where the garbage collector aims to keep a process. Little of it is live, so collecting only on
// nearing it costs much less CPU than Go's default, and has a lower peak.
const memoryTarget = 200 << 20

// tuneMemory leaves alone what the environment sets.
func tuneMemory() {
	if os.Getenv("GOMEMLIMIT") == "" && os.Getenv("GOGC") == "" {
		debug.SetMemoryLimit(memoryTarget)
		debug.SetGCPercent(400)
	}
}
