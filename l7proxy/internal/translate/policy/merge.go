package policy

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"

	envoygatewayv1 "github.com/weftnet/weft/api/envoygateway/v1alpha1"
)

// mergeType is how a route's policy is laid over its listener's or Gateway's.
type mergeType string

const (
	replace        mergeType = "Replace"        // the same as none
	jsonMerge      mergeType = "JSONMerge"      // objects merge, lists are replaced
	strategicMerge mergeType = "StrategicMerge" // also, some lists merge by type and rate-limit rules add up
	// inherit is for TLS, TCP and UDP routes, which take the top-level fields that they do not set.
	inherit mergeType = "Inherit"
)

// mergeKey is the policies that apply at a site. Without a parent, the child applies alone.
type mergeKey struct {
	child, parent *trafficPolicy
	how           mergeType
}

// chooseTraffic picks the oldest policy on the most specific attachment point, and the one that it merges into.
func (s *Set) chooseTraffic(attachPoints []attachPoint, stream bool) (key mergeKey) {
	for _, l := range attachPoints {
		policies := s.traffic.at(l)
		switch {
		case len(policies) == 0:
		case key.child == nil:
			key.child = policies[0]
			key.how = policies[0].mergeType
			if key.how == "" && stream {
				key.how = inherit
			}
			if key.how == "" || key.how == replace || !l.isRoute() {
				return key
			}
		case !l.isRoute() && policies[0] != key.child:
			key.parent = policies[0]
			return key
		}
	}
	return key
}

func (s *Set) planFor(key mergeKey) *plan {
	switch {
	case key.child == nil:
		return nil
	case key.parent == nil || key.child.broken():
		return key.child.plan
	case key.parent.broken():
		return key.parent.plan
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.merged[key] == nil {
		s.merged[key] = s.merge(key)
	}
	return s.merged[key]
}

func (s *Set) merge(key mergeKey) *plan {
	child, parent := key.child, key.parent
	b := planner{findings: &findings{object: child.ref}, set: s, merged: true}
	merged := key.mergedSpec(func(name string, err error) {
		b.invalid("spec."+name, "cannot be merged into %s: %v", parent.name(), err)
	})
	var spec envoygatewayv1.BackendTrafficPolicySpec
	decode(merged, &spec, b.findings)

	// These were compiled with their own policy, in whose namespace their ConfigMaps are.
	overrides := parent.plan.overrides
	if child.spec["responseOverride"] != nil {
		overrides = child.plan.overrides
	}
	p := b.plan(child.common, &spec, overrides)
	p.local, p.global = child.plan.local, child.plan.global
	if key.how == strategicMerge || !hasField(child.spec, "rateLimit.local.rules") {
		p.local = slices.Concat(p.local, parent.plan.local)
	}
	if key.how == strategicMerge || !hasField(child.spec, "rateLimit.global.rules") {
		p.global = slices.Concat(p.global, parent.plan.global)
	}
	return p
}

func (key mergeKey) mergedSpec(failed func(name string, err error)) fields {
	child, parent := key.child, key.parent
	merged := maps.Clone(parent.spec)
	if key.how != strategicMerge && (child.spec["compression"] != nil || child.spec["compressor"] != nil) {
		delete(merged, "compression") // two names for one list
		delete(merged, "compressor")
	}
	for name, value := range child.spec {
		var err error
		merged[name], err = mergeField(name, merged[name], value, key.how)
		if err != nil {
			failed(name, err)
		}
	}
	return merged
}

func mergeField(name string, parent, child json.RawMessage, how mergeType) (json.RawMessage, error) {
	switch {
	case parent == nil || how == inherit:
		return child, nil
	case how == strategicMerge && (name == "compression" || name == "compressor" || name == "httpUpgrade"):
		return mergeByType(parent, child)
	case child[0] == '{':
		return jsonpatch.MergePatch(parent, child)
	}
	return child, nil
}

// mergeByType keeps the parent's entries whose type the child does not list.
func mergeByType(parent, child json.RawMessage) (json.RawMessage, error) {
	var inherited, own []fields
	if err := cmp.Or(json.Unmarshal(parent, &inherited), json.Unmarshal(child, &own)); err != nil {
		return child, err
	}
	inherited = slices.DeleteFunc(inherited, func(entry fields) bool {
		return slices.ContainsFunc(own, func(other fields) bool { return string(other["type"]) == string(entry["type"]) })
	})
	return json.Marshal(append(own, inherited...))
}
