package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/crossfade/crossfade/internal/analytics/rollup"
	"github.com/crossfade/crossfade/internal/app/site"
	"github.com/crossfade/crossfade/internal/migration/reconcile"
)

// rollupVerdict is the rollups' part of a verification.
type rollupVerdict struct {
	Verdict string `json:"verdict"`
	rollup.Verification
}

// verifyRollups returns nil if the site has no rollups. The error is set whenever the verdict is incomplete.
func verifyRollups(ctx context.Context, s *site.Site, job *reconcile.Worker, repair bool) (*rollupVerdict, error) {
	found, err := s.VerifyRollups(ctx, job, repair)
	if found == nil && err == nil {
		return nil, nil
	}
	v := &rollupVerdict{Verdict: reconcile.Equal}
	if found != nil {
		v.Verification = *found
	}
	if err == nil && v.Unreadable > 0 {
		err = errors.New("some keys cannot be read")
	}
	if err != nil {
		v.Verdict = reconcile.Unverified
		return v, fmt.Errorf("verify the rollups: %w", err)
	}
	if v.Wrong > v.Repaired {
		v.Verdict = reconcile.Differs
	}
	return v, nil
}

func (a *App) sayRollupVerdict(v *rollupVerdict) {
	for _, f := range v.Findings {
		outcome := ""
		if f.Repaired {
			outcome = ": repaired"
		}
		a.say("rollup %s, key %q: %s%s", f.Rollup, f.Key, printable(f.What()), outcome)
	}
	a.say("rollups: %s: %d keys checked, %d wrong, %d repaired, %d unreadable", v.Verdict, v.Keys, v.Wrong, v.Repaired, v.Unreadable)
	if len(v.Building) > 0 {
		a.say("not checked, since they are being built: %s", strings.Join(v.Building, ", "))
	}
}
