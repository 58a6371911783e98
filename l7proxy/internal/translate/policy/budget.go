package policy

import (
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/translate/cost"
)

// pay charges the policy and its namespace. Its first refusal makes the policy invalid at field.
func (f *findings) pay(field string, bytes int64) error {
	if f.overBudget != nil {
		return f.overBudget
	}
	f.spent += bytes
	f.overBudget = cost.ErrObject
	if f.spent <= cost.PerObject {
		f.overBudget = f.ledger.Admit(f.object.Namespace, bytes)
	}
	if f.overBudget == nil {
		return nil
	}
	f.report().Invalid(field, f.overBudget.Reason, "%v", f.overBudget)
	return f.overBudget
}

// pattern returns nil only if the policy is invalid.
func (f *findings) pattern(field, source string) *table.Regexp {
	if f.overBudget != nil {
		return nil
	}
	pattern, err := table.WholeRegexp(f.object.Namespace, source)
	if err != nil {
		f.invalid(field, "is not a usable expression: %v", err)
		return nil
	}
	_ = f.pay(field, pattern.Cost()) // it reports a refusal
	return pattern
}
