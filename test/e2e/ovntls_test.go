package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/test/lab"
)

const northboundPort, southboundPort = 6641, 6642

func weftSecret(c *Cluster, name string) map[string][]byte {
	c.T.Helper()
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: lab.Namespace, Name: name}}
	c.Get(secret)
	return secret.Data
}

// ovnIdentity returns the flags with which OVN's programs use a TLS Secret's content.
func ovnIdentity(c *Cluster, secret map[string][]byte) (flags []string) {
	c.T.Helper()
	dir := c.T.TempDir()
	for flag, name := range map[string]string{"--private-key=": "tls.key", "--certificate=": "tls.crt", "--ca-cert=": "ca.crt"} {
		c.Must(os.WriteFile(filepath.Join(dir, name), secret[name], 0o600))
		flags = append(flags, flag+filepath.Join(dir, name))
	}
	return flags
}

// askOVN makes one request of a database from a node. With no Secret it tries plain TCP.
func askOVN(c *Cluster, port int, secret map[string][]byte) error {
	args, scheme := []string{"ovsdb-client", "--timeout=60", "list-dbs"}, "tcp"
	if secret != nil {
		args, scheme = append(args, ovnIdentity(c, secret)...), "ssl"
	}
	_, err := c.Host(lab.Node1).Try(append(args, fmt.Sprintf("%s:%s:%d", scheme, lab.Control.IPv4(), port))...)
	return err
}

func TestOVNAnswersOnlyTheChartsCertificates(t *testing.T) {
	c := New(t)
	leader, node := weftSecret(c, "weft-ovn-leader"), weftSecret(c, "weft-ovn-node")
	// The kubelet's certificate is sound, and of another authority.
	stranger := maps.Clone(leader)
	for _, suffix := range []string{".crt", ".key"} {
		var err error
		stranger["tls"+suffix], err = os.ReadFile(filepath.Join(filepath.Dir(lab.Kubeconfig), string(lab.Node1)+suffix))
		c.Must(err)
	}
	for name, tc := range map[string]struct {
		secret map[string][]byte
		opens  []int
	}{
		"the leader's certificate": {leader, []int{northboundPort, southboundPort}},
		"a node's certificate":     {node, []int{southboundPort}},
		"another certificate":      {stranger, nil},
		"plain TCP":                {nil, nil},
	} {
		for _, port := range []int{northboundPort, southboundPort} {
			if err := askOVN(c, port, tc.secret); (err == nil) != slices.Contains(tc.opens, port) {
				t.Errorf("%s should open ports %v, and on %d got: %v", name, tc.opens, port, err)
			}
		}
	}
}

func TestOVNCertificatesRotateWithoutARestart(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	first := weftSecret(c, "weft-ovn-leader")
	c.Must(c.Lab.Upgrade(c.Context()))
	if !maps.EqualFunc(first, weftSecret(c, "weft-ovn-leader"), bytes.Equal) {
		t.Fatal("an upgrade changed the certificates")
	}
	daemons := func() (pids string) {
		for _, host := range append([]lab.Host{lab.Control}, lab.Nodes...) {
			pids += c.Host(host).Run("pgrep", "--full", strings.Join([]string{string(OVNController), string(Northbound), string(Southbound), string(Northd), string(Agent)}, "|"))
		}
		return pids
	}
	c.Eventually("OVN to work", func() error {
		_, err := c.Host(lab.Control).Try("ovn-nbctl", "--timeout=10", "--wait=hv", "sync")
		return err
	})
	before := daemons()

	rotate := func() {
		var generation int
		_, err := fmt.Sscan(string(weftSecret(c, "weft-ovn-keys")["generation"]), &generation)
		c.Must(err)
		c.Must(c.Lab.Upgrade(c.Context(), fmt.Sprint("ovn.tls.generation=", generation+1)))
		// An edit makes the kubelet refresh a pod's Secrets now, and not within its minute.
		c.Kubectl("annotate", "pods", "--namespace", lab.Namespace, "--selector", "app.kubernetes.io/part-of=weft", "--overwrite", fmt.Sprint("test/generation=", generation))
	}
	rotate()
	if bytes.Equal(first["tls.key"], weftSecret(c, "weft-ovn-leader")["tls.key"]) {
		t.Fatal("the key is the same after a rotation")
	}
	c.Must(askOVN(c, northboundPort, first))
	rotate()
	last := weftSecret(c, "weft-ovn-leader")
	first["ca.crt"] = last["ca.crt"]
	c.Eventually("the first certificate to be refused", func() error {
		if askOVN(c, northboundPort, first) == nil {
			return errors.New("it is accepted")
		}
		return askOVN(c, northboundPort, last)
	})

	// Open connections outlast their certificates, so all have to be made again.
	for _, database := range []string{"nb", "sb"} {
		c.Host(lab.Control).Run("ovn-appctl", "-t", "/run/ovn/ovn"+database+"_db.ctl", "ovsdb-server/reconnect")
	}
	namespace := c.Namespace("rotated")
	for _, node := range lab.Nodes {
		c.CreatePod(namespace, string(node), On(node))
	}
	for _, node := range lab.Nodes {
		c.AwaitPod(namespace, string(node))
	}
	if after := daemons(); after != before {
		t.Errorf("the daemons' processes were %q, and are %q", before, after)
	}
}
