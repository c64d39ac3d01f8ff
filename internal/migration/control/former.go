package control

import (
	"context"

	"github.com/crossfade/crossfade/internal/migration/debt"
	"github.com/crossfade/crossfade/internal/migration/period"
)

// Names that have moved to the packages debt and period.
type (
	Copier  = debt.Copier
	Period  = period.Period
	Periods = period.Set
)

// PayDebt is debt.Pay.
func (c *Control) PayDebt(ctx context.Context, copier Copier) (int64, error) {
	return debt.Pay(ctx, c.table, copier)
}

// Payers is always one.
func (c *Control) Payers(context.Context) (int, error) { return 1, nil }

// NewLedger is debt.NewLedger.
func (c *Control) NewLedger() *debt.Ledger { return debt.NewLedger(c.table) }
