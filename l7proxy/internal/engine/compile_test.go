package engine

import (
	"testing"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

func TestOnlyListenersWithTheSameRoutesShareARouter(t *testing.T) {
	first, second := answer("first"), answer("second")
	route := func(hostname string, rules ...*table.Rule) table.Route {
		return table.Route{Hostnames: []string{hostname}, Rules: rules}
	}
	g := newHarness(t, Config{}).newGeneration(nil)
	defer g.retire(new(generation))
	for name, test := range map[string]struct {
		routes []table.Route
		shared bool
	}{
		"the same":         {[]table.Route{route("a.test", first)}, true},
		"another hostname": {[]table.Route{route("b.test", first)}, false},
		"a further rule":   {[]table.Route{route("a.test", first, second)}, false},
		"a further route":  {[]table.Route{route("a.test", first), route("a.test", second)}, false},
	} {
		built := map[*table.Rule]builtRouter{}
		earlier := g.router([]table.Route{route("a.test", first)}, built)
		equal(t, name, g.router(test.routes, built) == earlier, test.shared)
	}
}
