package cluster

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

// The CRDs' limits on a status's lists.
const (
	maxParents   = 32
	maxAncestors = 16
)

// statusPatch returns the merge patch that gives e the wanted status and leaves
// what other controllers wrote as it is, or nil if nothing would change.
func statusPatch(e *entry, want gatewayapi.Status, controllers []string, now metav1.Time) []byte {
	var current gatewayapi.Status
	_ = json.Unmarshal(e.status, &current) // What cannot be read is written anew.
	m := merger{controllers: controllers, generation: e.object.Value.GetGeneration(), now: now}
	changes := make(map[string]json.RawMessage)
	if len(want.Conditions) > 0 {
		setList(changes, "conditions", current.Conditions, m.conditions(current.Conditions, want.Conditions))
		setList(changes, "addresses", current.Addresses, want.Addresses)
		setList(changes, "listeners", current.Listeners, m.listeners(current.Listeners, want.Listeners))
		setList(changes, "supportedFeatures", current.SupportedFeatures, want.SupportedFeatures)
		if current.ObservedGeneration != want.ObservedGeneration {
			changes["observedGeneration"] = encode(want.ObservedGeneration)
		}
		if !reflect.DeepEqual(current.AttachedListenerSets, want.AttachedListenerSets) {
			changes["attachedListenerSets"] = encode(want.AttachedListenerSets)
		}
	}
	setList(changes, "parents", current.Parents, m.parents(current.Parents, want.Parents, maxParents))
	setList(changes, "ancestors", current.Ancestors, m.ancestors(current.Ancestors, want.Ancestors))
	if len(changes) == 0 {
		return nil
	}
	return encode(map[string]map[string]json.RawMessage{
		"metadata": {"resourceVersion": encode(e.resourceVersion)},
		"status":   changes,
	})
}

// setList writes an empty list rather than none, which some of the CRDs require.
func setList[T any](changes map[string]json.RawMessage, field string, current, want []T) {
	wanted := encode(append([]T{}, want...))
	if !bytes.Equal(encode(append([]T{}, current...)), wanted) {
		changes[field] = wanted
	}
}

type merger struct {
	controllers []string
	generation  int64
	now         metav1.Time
}

// conditions stamps want, and keeps those of current whose type is under someone else's domain.
func (m merger) conditions(current, want []metav1.Condition) []metav1.Condition {
	merged := slices.Clone(want)
	for i := range merged {
		c := &merged[i]
		c.ObservedGeneration, c.LastTransitionTime = m.generation, m.now
		if old := meta.FindStatusCondition(current, c.Type); old != nil && old.Status == c.Status {
			c.LastTransitionTime = old.LastTransitionTime
		}
	}
	for _, c := range current {
		domain, _, prefixed := strings.Cut(c.Type, "/")
		foreign := prefixed && domain != "weftnet.io"
		if foreign && meta.FindStatusCondition(want, c.Type) == nil {
			merged = append(merged, c)
		}
	}
	return merged
}

func (m merger) listeners(current, want []gatewayv1.ListenerStatus) []gatewayv1.ListenerStatus {
	merged := slices.Clone(want)
	for i := range merged {
		var old []metav1.Condition
		if at := slices.IndexFunc(current, func(l gatewayv1.ListenerStatus) bool { return l.Name == merged[i].Name }); at >= 0 {
			old = current[at].Conditions
		}
		merged[i].Conditions = m.conditions(old, merged[i].Conditions)
	}
	return merged
}

// parents keeps each entry in its place, so that two controllers do not reorder each other's forever.
func (m merger) parents(current, want []gatewayv1.RouteParentStatus, limit int) []gatewayv1.RouteParentStatus {
	var merged []gatewayv1.RouteParentStatus
	want = slices.Clone(want)
	for _, old := range current {
		at := slices.IndexFunc(want, func(p gatewayv1.RouteParentStatus) bool {
			return p.ControllerName == old.ControllerName && reflect.DeepEqual(p.ParentRef, old.ParentRef)
		})
		if at >= 0 {
			old.Conditions = m.conditions(old.Conditions, want[at].Conditions)
			want = slices.Delete(want, at, at+1)
		}
		if at >= 0 || !slices.Contains(m.controllers, string(old.ControllerName)) {
			merged = append(merged, old)
		}
	}
	for _, fresh := range want {
		if len(merged) < limit {
			fresh.Conditions = m.conditions(nil, fresh.Conditions)
			merged = append(merged, fresh)
		}
	}
	return merged
}

// ancestors are parents under other field names.
func (m merger) ancestors(current, want []gatewayv1.PolicyAncestorStatus) (merged []gatewayv1.PolicyAncestorStatus) {
	asParents := func(ancestors []gatewayv1.PolicyAncestorStatus) (parents []gatewayv1.RouteParentStatus) {
		for _, a := range ancestors {
			parents = append(parents, gatewayv1.RouteParentStatus{
				ParentRef: a.AncestorRef, ControllerName: a.ControllerName, Conditions: a.Conditions,
			})
		}
		return parents
	}
	for _, p := range m.parents(asParents(current), asParents(want), maxAncestors) {
		merged = append(merged, gatewayv1.PolicyAncestorStatus{
			AncestorRef: p.ParentRef, ControllerName: p.ControllerName, Conditions: p.Conditions,
		})
	}
	return merged
}
