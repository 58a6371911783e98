package demo

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

func init() {
	scenes = append(scenes, scene{order: 55, title: "A retry and a rate limit", play: showPolicies, next: []suggestion{
		{"kubectl -n red edit btp retry", "add a timeout or a fault, or misspell a field"},
	}})
}

func showPolicies(s *stage) {
	s.say("Envoy Gateway's and Kuadrant's policies apply as they are written.")
	s.apply("policies.yaml", "red")
	address := s.gatewayAddress()
	s.quietKubectl("wait", "--namespace=blue", "--for=condition=Enforced", "--timeout=3m", "ratelimitpolicy/trial")

	s.say("Red's new backend fails every other request. On a rule with no policy, the client sees that.")
	flaky := []string{"curl", "-sS", "-m20", address, "-HHost:flaky.example.com"}
	s.expect("first try failed", "outside", append(flaky, "-HX-Retry:no")...)
	s.expectAtOnce("second try worked", "outside", append(flaky, "-HX-Retry:no")...)
	s.say("The next try fails too, but this rule has a BackendTrafficPolicy, and the proxy tries again.")
	s.expectAtOnce("second try worked", "outside", flaky...)

	s.say("A RateLimitPolicy gives each of blue's trial users two requests a minute.")
	header := fmt.Sprint("-HX-Trial:", time.Now().Unix())
	trial := []string{"curl", "-sS", "-m20", address, "-HHost:blue.example.com", header, "-w%{http_code}"}
	for _, want := range []string{"Hello from blue", "Hello from blue", "Too Many Requests\n429"} {
		s.expectAtOnce(want, "outside", trial...)
	}
}

// expectAtOnce is expect for a command whose repetition would prove nothing.
func (s *stage) expectAtOnce(want, place string, args ...string) {
	if s.err != nil {
		return
	}
	out, err := s.try(place, args...)
	if err != nil || !strings.Contains(out, want) {
		s.fail(errors.Join(fmt.Errorf("in %s, %q printed %q, where %q was expected", place, args, out, want), err))
	}
	s.show(append([]string{"exec", place, "--"}, args...), out)
}
