package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/test/lab"
)

func TestLabHostsReachTheOutside(t *testing.T) {
	c := New(t)
	const port = 7001
	c.Host(lab.Outside).Serve(port)
	for _, node := range lab.Nodes {
		host := c.Host(node)
		if name := host.Run("hostname"); name != string(node) {
			t.Errorf("%s calls itself %s", node, name)
		}
		if got, want := host.Reach("tcp", lab.InternetIPv4, port), (Reply{"outside", host.IPv4}); got != want {
			t.Errorf("from %s: got %v, want %v", node, got, want)
		}
		if got, want := host.Reach("tcp", lab.InternetIPv6, port), (Reply{"outside", host.IPv6}); got != want {
			t.Errorf("from %s: got %v, want %v", node, got, want)
		}
		c.Must(host.Stream(lab.Outside.IPv4(), port).Echo(1<<20, Patience))
	}
}

func TestLabRunsUntaggedImagesAndEntersPods(t *testing.T) {
	c := New(t)
	namespace := c.Namespace("lab")
	pod := c.Pod(namespace, "host", On(lab.Node2), func(p *corev1.Pod) { p.Spec.HostNetwork = true })
	if got := c.Kubectl("exec", "--namespace", namespace, "host", "--", "cat", "/proc/sys/kernel/hostname"); got != "node2" {
		t.Errorf("kubectl exec ran on %q", got)
	}
	if got, want := pod.Run("readlink", "/proc/self/ns/net"), c.Host(lab.Node2).Run("readlink", "/proc/self/ns/net"); got != want {
		t.Errorf("the command ran in %s, not in node2's %s", got, want)
	}
}

func TestLabPodsFindTheAPIServerByName(t *testing.T) {
	c := New(t)
	pod := c.Pod(c.Namespace("lab"), "client", On(lab.Node2))
	c.Eventually("the API server to answer", func() error {
		_, err := pod.Try("curl", "--silent", "--show-error", "--fail", "--max-time", "10",
			"--cacert", lab.Dir+"/pki/ca.crt", "https://kubernetes.default/version")
		return err
	})
}
