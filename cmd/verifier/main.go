// Command verifier compares a site's stores and repairs them.
package main

import (
	"os"

	"github.com/crossfade/crossfade/internal/app/cli"
)

func main() { os.Exit(cli.Main(cli.Verifier, cli.JobMemory)) }
