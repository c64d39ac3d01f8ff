package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

// version is what the go command stamped: the commit's tag, or else its time and hash, and +dirty for local changes.
// It is (devel) for `go run` and outside a Git clone.
func version() string {
	stamp := "unknown"
	if info, ok := debug.ReadBuildInfo(); ok {
		stamp = info.Main.Version
	}
	return fmt.Sprintf("%s %s %s/%s", stamp, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
