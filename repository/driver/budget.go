package driver

import "context"

// Budget limits the memory that the reads of one request take. Its methods are called concurrently.
type Budget interface {
	// Hold counts more bytes. If they do not fit, it cancels the request's context and returns the cause, so that
	// nobody takes the failure for the store's. It never waits, since its caller may hold a connection.
	Hold(bytes int) error
	Release(bytes int)
}

type budgetKey struct{}

// WithBudget returns a context whose reads count against budget.
func WithBudget(ctx context.Context, budget Budget) context.Context {
	return context.WithValue(ctx, budgetKey{}, budget)
}

// BudgetOf returns the budget that a store's Read charges for each row as it keeps it. By default there is no limit.
func BudgetOf(ctx context.Context) Budget {
	if budget, ok := ctx.Value(budgetKey{}).(Budget); ok {
		return budget
	}
	return unlimited{}
}

type unlimited struct{}

func (unlimited) Hold(int) error { return nil }
func (unlimited) Release(int)    {}

// rowOverhead is about what a row takes beside its texts.
const rowOverhead = 128

// Size is about the memory that the row takes.
func (r *Row) Size() int {
	return rowOverhead + len(r.Key.ID) + len(r.Key.UserID) + len(r.Type) + len(r.Attributes.JSON())
}
