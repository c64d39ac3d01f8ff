package tracker

import (
	"runtime/debug"
	"strings"
)

// unstamped names the coming release. Raise it after each one.
const unstamped = "v0.2.0-dev"

// Version is what the go command stamped: the commit's tag, or else its time and hash, and +dirty for local changes.
// It stamps nothing outside a Git clone, for `go run`, or with -buildvcs=false.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version
	}
	return unstamped
}
