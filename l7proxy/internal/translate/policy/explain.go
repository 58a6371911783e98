package policy

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// Site returns where the Outcome arose, or nil if there are no policies.
func (o Outcome) Site() *Site { return o.site }

// Explain lists the settings that policies give rule, which is the result of Apply at site.
// Its notes name what is attached there and has no effect. Rate limits are left to the rule's stages.
func (s *Set) Explain(site *Site, rule *table.Rule) (settings []agentapi.Setting, notes []string) {
	r := s.resolve(site, false)
	key := s.chooseTraffic(site.attachPoints(), false)
	if r.refusal != "" {
		return nil, nil
	}
	if key.child != nil {
		yielded := map[string]bool{
			"retry": rule.Retry != r.traffic.retry, "timeout.http.requestTimeout": rule.Timeouts.Request != r.traffic.requestTimeout,
		}
		settings, notes = key.settings(yielded)
	}
	for i, p := range r.backends {
		if p == nil || slices.Index(r.backends, p) < i {
			continue
		}
		kept, dropped := sift(leavesOf(p.fields(), p.ref), p.problems, map[string]bool{"sessionPersistence": rule.Session != p.session})
		settings = append(settings, kept...)
		notes = append(notes, dropped...)
	}
	return settings, append(notes, s.outranked(site, key, r)...)
}

// settings merges as Set.merge does, and credits a value to the child if the child has it.
func (key mergeKey) settings(yielded map[string]bool) (settings []agentapi.Setting, notes []string) {
	settings, notes = sift(leavesOf(key.child.spec, key.child.ref), key.child.problems, yielded)
	if key.parent == nil {
		return settings, notes
	}
	merged := key.mergedSpec(func(string, error) {}) // A merge that fails has refused the rule.
	all := leavesOf(merged, problem.Ref{})
	inherited := slices.DeleteFunc(leavesOf(key.parent.spec, key.parent.ref), func(leaf agentapi.Setting) bool {
		same := func(other agentapi.Setting) bool { return other.Name == leaf.Name && other.Value == leaf.Value }
		return !slices.ContainsFunc(all, same) || slices.ContainsFunc(settings, same)
	})
	inherited, dropped := sift(inherited, key.parent.problems, yielded)
	settings = append(settings, inherited...)
	slices.SortStableFunc(settings, func(a, b agentapi.Setting) int { return strings.Compare(a.Name, b.Name) })
	return settings, append(notes, dropped...)
}

// sift takes out the settings that Weft does not act on, and those below a yielded name, which the route sets itself.
func sift(leaves []agentapi.Setting, problems problem.List, yielded map[string]bool) (kept []agentapi.Setting, notes []string) {
	for _, leaf := range leaves {
		note := ""
		for name, lost := range yielded {
			if lost && within(leaf.Name, name) {
				note = fmt.Sprintf("%s spec.%s yields to the rule's own", leaf.Origin.Object, name)
			}
		}
		for _, p := range problems {
			if p.Class == problem.Unsupported && within(leaf.Origin.Field, p.Field) {
				note = p.Error()
			}
		}
		if note == "" {
			kept = append(kept, leaf)
		} else if !slices.Contains(notes, note) {
			notes = append(notes, note)
		}
	}
	return kept, notes
}

func within(path, ancestor string) bool {
	rest, found := strings.CutPrefix(path, ancestor)
	return found && (rest == "" || rest[0] == '.' || rest[0] == '[')
}

func (s *Set) outranked(site *Site, key mergeKey, r resolution) (notes []string) {
	for _, l := range site.attachPoints() {
		for _, p := range s.traffic.at(l) {
			if p != key.child && p != key.parent {
				notes = append(notes, fmt.Sprintf("%s is attached too, and is outranked by %s", p.ref, key.child.ref))
			}
		}
		for _, p := range s.rateLimits.at(l) {
			for _, limit := range p.limits {
				if !slices.Contains(r.limits, limit) {
					notes = append(notes,
						fmt.Sprintf("%s %s is attached too, and is outranked by another RateLimitPolicy", p.ref, limit.field))
				} else if limit.at(site) == nil {
					notes = append(notes,
						fmt.Sprintf("%s %s is off for this rule; see its routeSelectors and the policy's status", p.ref, limit.field))
				}
			}
		}
	}
	return slices.Compact(notes)
}

func leavesOf(spec fields, object problem.Ref) (leaves []agentapi.Setting) {
	for _, name := range slices.Sorted(maps.Keys(spec)) {
		if !slices.Contains(targetFields, name) && name != "mergeType" && name != "rateLimit" {
			leaves = append(leaves, Leaves(name, spec[name], agentapi.Origin{Object: object, Field: "spec." + name})...)
		}
	}
	return leaves
}

// Leaves lists the values in a field. An object in a list is one value, since merging keeps it whole.
func Leaves(name string, value json.RawMessage, origin agentapi.Origin) (leaves []agentapi.Setting) {
	var members fields
	var items []json.RawMessage
	switch {
	case json.Unmarshal(value, &members) == nil && len(members) > 0:
		for _, member := range slices.Sorted(maps.Keys(members)) {
			inner := agentapi.Origin{Object: origin.Object, Field: origin.Field + "." + member}
			leaves = append(leaves, Leaves(name+"."+member, members[member], inner)...)
		}
	case bytes.HasPrefix(value, []byte("[{")) && json.Unmarshal(value, &items) == nil:
		for i, entry := range items {
			inner := agentapi.Origin{Object: origin.Object, Field: item(origin.Field, i)}
			leaves = append(leaves, agentapi.Setting{Name: name, Value: canonical(entry), Origin: inner})
		}
	case string(value) != "null":
		leaves = []agentapi.Setting{{Name: name, Value: canonical(value), Origin: origin}}
	}
	return leaves
}

// canonical spells equal values alike, and a string without its quotes.
func canonical(value json.RawMessage) string {
	var decoded any
	_ = json.Unmarshal(value, &decoded) // It was JSON already.
	if text, isText := decoded.(string); isText {
		return text
	}
	var encoded strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(decoded) // Likewise.
	return strings.TrimSpace(encoded.String())
}
