package cluster

import (
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

func (e *entry) reference() *corev1.ObjectReference {
	ref := e.object.Ref
	return &corev1.ObjectReference{
		APIVersion: e.resource.Group + "/" + e.resource.version, Kind: ref.Kind,
		Namespace: ref.Namespace, Name: ref.Name, UID: e.object.Value.GetUID(),
	}
}

// newFaults returns the conditions of want that report a fault which e's status does not yet.
func newFaults(e *entry, want gatewayapi.Status) (fresh []metav1.Condition) {
	var current gatewayapi.Status
	_ = json.Unmarshal(e.status, &current) // What cannot be read has reported nothing.
	known := allConditions(current)
	for _, c := range allConditions(want) {
		if isFault(c) && !slices.ContainsFunc(known, func(old metav1.Condition) bool { return old.Message == c.Message }) {
			fresh = append(fresh, c)
			known = append(known, c)
		}
	}
	return fresh
}

// isFault leaves out Programmed, which is false for a moment on every new Gateway.
func isFault(c metav1.Condition) bool {
	if c.Status == metav1.ConditionFalse {
		return c.Type == "Accepted" || c.Type == "ResolvedRefs"
	}
	return c.Type == "PartiallyInvalid" || c.Type == "Warning" || strings.HasPrefix(c.Type, "weftnet.io/")
}

func allConditions(status gatewayapi.Status) []metav1.Condition {
	all := slices.Clone(status.Conditions)
	for _, listener := range status.Listeners {
		all = append(all, listener.Conditions...)
	}
	for _, parent := range status.Parents {
		all = append(all, parent.Conditions...)
	}
	for _, ancestor := range status.Ancestors {
		all = append(all, ancestor.Conditions...)
	}
	return all
}
