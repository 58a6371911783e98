package e2e

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/test/lab"
)

func TestGatewayNeedsOnlyTheStandardChannel(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/gateway-api").Output()
	c.Must(err)
	files := func(channel string) (args []string) {
		paths, err := filepath.Glob(strings.TrimSpace(string(module)) + "/config/crd/" + channel + "/gateway.*.yaml")
		c.Must(err)
		for _, path := range paths {
			args = append(args, "--filename="+path)
		}
		return args
	}
	replace := func(from, to string) {
		c.Kubectl(append([]string{"delete", "--ignore-not-found"}, files(from)...)...)
		c.Kubectl(append([]string{"apply", "--server-side"}, files(to)...)...)
		c.Eventually("the GatewayClass to be made again", func() error {
			return c.refresh(&gatewayv1.GatewayClass{ObjectMeta: metav1.ObjectMeta{Name: "weft"}})
		})
	}
	t.Cleanup(func() { replace("standard", "experimental") })
	replace("experimental", "standard")
	c.RestartAgents(lab.Nodes...)

	g, namespace := newTestGateway(c), c.Namespace("standard")
	gatewayBackend(c.Pod(namespace, "web", Labelled("app", "web")))
	g.expose(namespace)
	g.await(g.ipv4, namespace, "200")
}
