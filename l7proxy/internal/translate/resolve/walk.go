package resolve

import (
	"slices"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// visitor gets each place that holds a backend, and may change it only in a copy.
type visitor func(slot **table.Backend)

func eachBackend(t *table.Table, visit visitor) {
	for _, listener := range t.Listeners {
		for _, route := range listener.Routes {
			for _, rule := range route.Rules {
				eachInRule(rule, visit)
			}
		}
		for _, stream := range listener.Streams {
			eachInRefs(stream.Backends, visit)
		}
	}
}

func eachInRule(rule *table.Rule, visit visitor) {
	eachInRefs(rule.Backends, visit)
	eachInMirrors(rule.Filters.Mirrors, visit)
}

func eachInRefs(refs []table.BackendRef, visit visitor) {
	for i := range refs {
		if refs[i].Backend != nil {
			visit(&refs[i].Backend)
		}
		eachInMirrors(refs[i].Filters.Mirrors, visit)
	}
}

func eachInMirrors(mirrors []table.Mirror, visit visitor) {
	for i := range mirrors {
		if mirrors[i].Backend != nil {
			visit(&mirrors[i].Backend)
		}
	}
}

func cloneRefs(refs []table.BackendRef) []table.BackendRef {
	refs = slices.Clone(refs)
	for i := range refs {
		refs[i].Filters.Mirrors = slices.Clone(refs[i].Filters.Mirrors)
	}
	return refs
}
