package cost

import (
	"fmt"
	"testing"
)

func fill(l *Ledger, namespace string) (admitted int64, refusal *Error) {
	const step = 64 << 10
	for {
		if refusal := l.Admit(namespace, step); refusal != nil {
			return admitted, refusal
		}
		admitted += step
	}
}

func TestANamespaceGetsItsBudgetAndNoMore(t *testing.T) {
	for want, l := range map[int64]*Ledger{RoutesPerNamespace: ForRoutes(0), PoliciesPerNamespace: ForPolicies(0)} {
		if got, refusal := fill(l, "a"); got != want || refusal.Reason != "NamespaceTooCostly" {
			t.Errorf("got %d bytes and then %s, want %d", got, refusal.Reason, want)
		}
	}
}

func TestGreedyNamespacesLeaveSomethingForEveryOther(t *testing.T) {
	const total, namespaces = 30 << 20, 20
	l := ForRoutes(total)
	var sum int64
	for i := range namespaces {
		got, _ := fill(l, fmt.Sprint(i))
		if got < Assured {
			t.Errorf("namespace %d got %d bytes", i, got)
		}
		sum += got
	}
	if sum > total*2/3+namespaces*Assured {
		t.Errorf("together they got %d bytes", sum)
	}
}
