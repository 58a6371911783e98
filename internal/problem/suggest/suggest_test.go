package suggest_test

import (
	"testing"

	"github.com/weftnet/weft/internal/problem/suggest"
)

func TestClosest(t *testing.T) {
	candidates := []string{"excludeIps", "cidr", "ip6.src", "ip4.src", "staticRoutes"}
	for word, want := range map[string]string{
		"EXCLUDEIPS":  "excludeIps",
		"cdir":        "cidr",
		"ip.src":      "ip4.src",
		"staticRoute": "staticRoutes",
		"gateway":     "",
		"":            "",
	} {
		if got := suggest.Closest(word, candidates); got != want {
			t.Errorf("Closest(%q) = %q, want %q", word, got, want)
		}
	}
}
