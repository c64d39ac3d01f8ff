// Command migrator moves a running site from MySQL to Cassandra, and back.
package main

import (
	"os"

	"github.com/crossfade/crossfade/internal/app/cli"
)

func main() { os.Exit(cli.Main(cli.Migrator, cli.JobMemory)) }
