package tracker

import (
	"runtime/debug"
	"strings"
)

// nextVersion names the coming release. Raise it after each release.
const nextVersion = "v0.2.0-dev"

// Version returns what the go command recorded: the commit's tag, or else its time and hash, and +dirty for local changes.
// It records nothing outside a Git clone, for `go run`, or with -buildvcs=false.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version
	}
	return nextVersion
}
