// Package advice tells operators which command answers an error of the library, which itself knows of no commands.
package advice

import (
	"errors"
	"strings"

	"github.com/crossfade/crossfade/internal/corrections"
	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/repository"
	"github.com/crossfade/crossfade/repository/driver"
)

var replacer = newReplacer(map[error]string{
	driver.ErrNoTables:          "run `migrator init`",
	driver.ErrDamaged:           "run `verifier run --repair`",
	repository.ErrIndexNotBuilt: "`migrator backfill` builds it",
	corrections.ErrDamagedNote:  "`verifier run --repair` settles the correction",
})

// Add puts the next command after each of the library's errors in a message, unless it is there already.
// It takes text because leases and checkpoints carry errors to other processes as text.
func Add(message string) string { return replacer.Replace(message) }

// Blockers returns those of a refusal, with the next command added to each reason. It returns nil for any other error.
func Blockers(err error) (blockers []phase.Blocker) {
	if refusal, ok := errors.AsType[*phase.Refusal](err); ok {
		for _, blocker := range refusal.Blockers {
			blocker.Reason = Add(blocker.Reason)
			blockers = append(blockers, blocker)
		}
	}
	return blockers
}

func newReplacer(commands map[error]string) *strings.Replacer {
	var pairs []string
	for cause, command := range commands {
		advised := cause.Error() + ": " + command
		pairs = append(pairs, advised, advised, cause.Error(), advised) // the first pair that matches wins
	}
	return strings.NewReplacer(pairs...)
}
