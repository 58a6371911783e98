package kube

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/problem"
)

// Condition types that every kubeovn.io kind shares.
const (
	ConditionReady     = "Ready"
	ConditionValidated = "Validated"
	ConditionSupported = "Supported"
	ConditionWarning   = "Warning"
)

// maxProblemsPerCondition keeps a status small however bad its object is.
const maxProblemsPerCondition = 12

// ProblemConditions summarises one object's problems: Validated is false for
// what is refused or missing, Supported for fields that have no effect, and
// Warning is present only while there is one.
func ProblemConditions(problems problem.List) []kubeovnv1.Condition {
	conditions := []kubeovnv1.Condition{
		summary(ConditionValidated, "Valid", ofClass(problems, problem.Invalid, problem.Unresolved)),
		summary(ConditionSupported, "AllFieldsSupported", ofClass(problems, problem.Unsupported)),
	}
	if warnings := ofClass(problems, problem.Warning); len(warnings) > 0 {
		warning := summary(ConditionWarning, "", warnings)
		warning.Status = metav1.ConditionTrue
		conditions = append(conditions, warning)
	}
	return conditions
}

func ofClass(problems problem.List, classes ...problem.Class) problem.List {
	return slices.DeleteFunc(slices.Clone(problems), func(p problem.Problem) bool { return !slices.Contains(classes, p.Class) })
}

func summary(conditionType, okReason string, problems problem.List) kubeovnv1.Condition {
	if len(problems) == 0 {
		return kubeovnv1.Condition{Type: conditionType, Status: metav1.ConditionTrue, Reason: okReason}
	}
	var details []string
	for _, p := range problems[:min(len(problems), maxProblemsPerCondition)] {
		details = append(details, p.Detail())
	}
	if more := len(problems) - len(details); more > 0 {
		details = append(details, fmt.Sprintf("and %d more, which 'weft check' lists", more))
	}
	return kubeovnv1.Condition{
		Type: conditionType, Status: metav1.ConditionFalse, Reason: problems[0].Reason, Message: strings.Join(details, "\n"),
	}
}

// StampConditions returns want with its generation and times filled in. A
// condition that has not changed keeps its times, so that equal statuses compare equal.
func StampConditions(current, want []kubeovnv1.Condition, generation int64, now metav1.Time) []kubeovnv1.Condition {
	stamped := slices.Clone(want)
	for i := range stamped {
		c := &stamped[i]
		c.ObservedGeneration = generation
		c.LastUpdateTime, c.LastTransitionTime = now, now
		at := slices.IndexFunc(current, func(old kubeovnv1.Condition) bool { return old.Type == c.Type })
		if at < 0 || current[at].Status != c.Status {
			continue
		}
		old := current[at]
		c.LastTransitionTime = old.LastTransitionTime
		if old.Reason == c.Reason && old.Message == c.Message && old.ObservedGeneration == generation {
			c.LastUpdateTime = old.LastUpdateTime
		}
	}
	return stamped
}
