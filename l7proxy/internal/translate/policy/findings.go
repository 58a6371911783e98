package policy

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/translate/cost"
)

// findings collects one policy's problems, and checks the values that recur in
// policies. No API server has seen a file, so nothing is taken for granted.
type findings struct {
	object   problem.Ref
	problems problem.List
	// hints end the messages about misspelt fields, by path.
	hints map[string]string
	// spent is what the policy has had from ledger, and overBudget why it gets no more.
	ledger     *cost.Ledger
	spent      int64
	overBudget *cost.Error
}

func (f *findings) report() problem.Reporter { return f.problems.For(f.object) }

func (f *findings) invalid(field, format string, args ...any) {
	f.report().Invalid(field, string(gatewayv1.PolicyReasonInvalid), format, args...)
}

func (f *findings) unsupported(field, format string, args ...any) {
	f.report().Unsupported(field, format, args...)
}

// faults are the problems that stop a policy from working.
func (f *findings) faults() problem.List {
	return slices.DeleteFunc(slices.Clone(f.problems), func(p problem.Problem) bool { return !p.IsFault() })
}

func (f *findings) broken() bool { return slices.ContainsFunc(f.problems, problem.Problem.IsFault) }

func item(field string, i int) string { return fmt.Sprintf("%s[%d]", field, i) }

// oneOf checks value against choices. An empty value means the first, unless that is required.
func (f *findings) oneOf(field, value string, choices ...string) string {
	if value == "" && choices[0] != required {
		return choices[0]
	}
	if choices[0] == required {
		choices = choices[1:]
	}
	if !slices.Contains(choices, value) {
		f.invalid(field, "%q is not one of %s", value, strings.Join(choices, ", "))
	}
	return value
}

// required, as the first choice of oneOf, says that there is no default.
const required = ""

var durationPattern = regexp.MustCompile(`^([0-9]{1,5}(h|m|s|ms)){1,4}$`)

// duration returns fallback for an absent value.
func (f *findings) duration(field string, value gatewayv1.Duration, fallback time.Duration) time.Duration {
	if value == "" {
		return fallback
	}
	d, err := time.ParseDuration(string(value))
	if err != nil || !durationPattern.MatchString(string(value)) {
		f.invalid(field, "%q is not a duration; write it like 500ms, 30s or 1h30m", value)
		return fallback
	}
	return d
}

// period is a duration that may not be zero, and is required if fallback is negative.
func (f *findings) period(field string, value gatewayv1.Duration, fallback time.Duration) time.Duration {
	d := f.duration(field, value, fallback)
	missing := value == "" && fallback < 0
	zero := d == 0 && durationPattern.MatchString(string(value))
	if missing || zero {
		f.invalid(field, "must be a duration above zero")
	}
	return d
}

// number returns fallback for an absent value, and checks that another lies within low and high.
func number[T int | int32 | int64 | float64](f *findings, field string, value *T, fallback, low, high T) T {
	if value == nil {
		return fallback
	}
	if *value < low || *value > high {
		f.invalid(field, "%v is not between %v and %v", *value, low, high)
		return fallback
	}
	return *value
}

// sizePattern keeps out long exponents, on which the quantity parser would spend minutes.
var sizePattern = regexp.MustCompile(`^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[kMGTPE]|[eE][0-9]{1,2})?$`)

// size reads a number of bytes, such as 4096 or 10Mi. It returns zero for an absent value.
func (f *findings) size(field string, value *intstr.IntOrString, low, high int64) int64 {
	if value == nil {
		return 0
	}
	if text := value.String(); sizePattern.MatchString(text) {
		if q, err := resource.ParseQuantity(text); err == nil && q.CmpInt64(low) >= 0 && q.CmpInt64(high) <= 0 {
			return q.Value()
		}
	}
	f.invalid(field, "%q is not a size between %d and %d bytes; write it like 4096 or 10Mi", value.String(), low, high)
	return 0
}

// token checks the name of a header, a cookie or a method.
func (f *findings) token(field, name string) string {
	if !httpguts.ValidHeaderFieldName(name) {
		f.invalid(field, "%q must be one or more letters, digits or characters of !#$%%&'*+-.^_`|~", name)
	}
	return name
}

// orZero saves a nil check on an optional block.
func orZero[T any](block *T) *T { return cmp.Or(block, new(T)) }
