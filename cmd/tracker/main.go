// Command tracker takes events in, and answers for histories and lookups.
package main

import (
	"os"

	"github.com/crossfade/crossfade/internal/app/cli"
)

func main() { os.Exit(cli.Main(cli.Tracker, cli.TrackerMemory)) }
