package podport

import (
	"fmt"
	"strings"
	"testing"
)

func TestRoutesAnnotation(t *testing.T) {
	const defaults = "{0.0.0.0/0 10.0.0.1} {::/0 fd00::1}]"
	for annotation, want := range map[string]string{
		``: "[" + defaults,
		`[{"dst": "192.168.0.101/24", "gw": "10.0.0.254"}]`: "[{192.168.0.0/24 10.0.0.254} " + defaults,
		`[{"gw": "10.0.0.254"}]`:                            "[{0.0.0.0/0 10.0.0.254} {::/0 fd00::1}]",
		`[{"dst": "fd09::1", "gw": "fe80::1"}]`:             "[{fd09::1/128 fe80::1} " + defaults,
		`[{"gw": "10.9.0.1"}, {"dst": "10.9.0.0/24"}]`:      "[{10.9.0.0/24 invalid IP} {0.0.0.0/0 10.9.0.1} {::/0 fd00::1}]",

		`[{"gw": "10.9.0.1"}]`:                     "outside the pod's networks",
		`[{"dst": "fd09::/64", "gw": "10.0.0.9"}]`: "routes[0]: gw 10.0.0.9 is not in the family",
		`[{"gw": "10.0.0.8"}, {"gw": "10.0.0.9"}]`: "routes[1]: repeats the destination",
		`[{"dst": "10.9.0.0/33"}]`:                 "routes[0]: dst:",
		`[{"via": "10.0.0.9"}]`:                    "[0].via: there is no such field",
		`[{}]`:                                     "is empty",
		`[] []`:                                    "text follows",
		`10.9.0.0/24`:                              "write a list such as",
	} {
		routes, err := podRoutes(testRecord(2), annotation)
		got := fmt.Sprint(routes)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s gives %s, want %s", annotation, got, want)
		}
	}
}
