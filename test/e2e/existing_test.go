package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/weftnet/weft/test/lab"
)

// serve runs a daemon that is not the chart's on a host, until the test ends.
func serve(c *Cluster, h lab.Host, args ...string) {
	c.T.Helper()
	var log strings.Builder
	cmd := c.Host(h).Command(args...)
	cmd.Stdout, cmd.Stderr = &log, &log
	c.Must(cmd.Start())
	c.T.Cleanup(func() {
		c.Must(cmd.Process.Kill())
		_ = cmd.Wait() // It reports the signal, once the daemon has closed its output.
		if text := log.String(); c.T.Failed() {
			c.T.Logf("the log of %s on %s ends:\n%s", args[0], h, text[max(0, len(text)-1000):])
		}
	})
}

// createDatabase returns a new file of a schema in the lab's OVN release.
func createDatabase(c *Cluster, h lab.Host, schema string) string {
	file, tool := filepath.Join(c.T.TempDir(), schema+".db"), c.Host(h).Run("sh", "-c", "command -v ovsdb-tool")
	c.Host(h).Run("ovsdb-tool", "create", file, filepath.Join(tool, "../../share", schema+".ovsschema"))
	return file
}

// startOwnOVN runs stock databases and ovn-northd, without TLS, as an administrator might have them.
func startOwnOVN(c *Cluster, northboundPort int) (northbound, southbound string) {
	southboundPort := northboundPort + 1
	folder, address := c.T.TempDir(), lab.Control.IPv4()
	for schema, port := range map[string]int{"ovn-nb": northboundPort, "ovn-sb": southboundPort} {
		serve(c, lab.Control, "ovsdb-server", "-vsyslog:off", fmt.Sprintf("--remote=ptcp:%d:%s", port, address),
			"--unixctl="+filepath.Join(folder, schema), createDatabase(c, lab.Control, schema))
	}
	northbound, southbound = fmt.Sprintf("tcp:%s:%d", address, northboundPort), fmt.Sprintf("tcp:%s:%d", address, southboundPort)
	serve(c, lab.Control, "ovn-northd", "-vsyslog:off", "--ovnnb-db="+northbound, "--ovnsb-db="+southbound, "--unixctl="+filepath.Join(folder, "northd"))
	c.Eventually("the existing OVN to answer", func() error {
		_, err := c.Host(lab.Control).Try("ovn-nbctl", "--db="+northbound, "--timeout=10", "--wait=sb", "--may-exist", "ls-add", "someone-elses")
		return err
	})
	return northbound, southbound
}

// startOwnSwitch runs Open vSwitch and ovn-controller as a node's packages would, with an identity that is not the node's name.
func startOwnSwitch(c *Cluster, node lab.Host) {
	const socket = "/run/openvswitch/db.sock"
	c.Eventually("the chart's switch to stop on "+string(node), func() error {
		pods, err := c.daemonPods("weft-ovs", node)
		if len(pods) > 0 {
			return fmt.Errorf("%s is still there", pods[0].Name)
		}
		return err
	})
	serve(c, node, "ovsdb-server", "-vsyslog:off", "--pidfile", "--remote=punix:"+socket, createDatabase(c, node, "vswitch"))
	c.Host(node).Run("ovs-vsctl", "--retry", "--timeout=60", "--no-wait", "init", "--", "set", "Open_vSwitch", ".", "external_ids:system-id=own-"+string(node))
	serve(c, node, "ovs-vswitchd", "-vsyslog:off", "--pidfile", "unix:"+socket)
	serve(c, node, "ovn-controller", "-vsyslog:off", "--pidfile", "unix:"+socket)
}

func TestExistingOVN(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	t.Cleanup(func() {
		c.Must(c.Lab.Upgrade(c.Context()))
		c.RestartOVS()
		c.awaitRoll()
	})
	for i, ownSwitches := range []bool{false, true} {
		c.Run(fmt.Sprint("ovs.enabled=", !ownSwitches), func(c *Cluster) {
			// On the same ports, the last round's switches would register, and keep their tunnel addresses from the next ones.
			northbound, southbound := startOwnOVN(c, 16641+10*i)
			c.Helm("upgrade", "weft", lab.ChartDir, "--reuse-values", "--force-conflicts", "--set-json", "ovn.central.nodes=[]",
				"--set", fmt.Sprintf("ovn.northbound=%s,ovn.southbound=%s,ovs.enabled=%t", northbound, southbound, !ownSwitches))
			if ownSwitches {
				for _, node := range lab.Nodes {
					startOwnSwitch(c, node)
				}
			} else {
				c.RestartOVS()
			}
			c.awaitRoll()
			c.Run("traffic", func(c *Cluster) { testExistingOVN(c, northbound) })
		})
	}
}

func testExistingOVN(c *Cluster, northbound string) {
	const port = 8080
	tenant, external := c.Tenant("existing", egressCIDR), c.External().Declare()
	external.Gateway(tenant.Name, "gateway", egressWholeTenant, tenant.Name, tenant.Subnet.Name)
	client, server := c.Pod(tenant.Name, "client", On(lab.Node1)), c.Pod(tenant.Name, "server", On(lab.Node2))
	server.Serve(port)
	for _, addr := range server.Addresses() {
		client.Reach("tcp", addr, port)
	}
	external.SeenAs(client, external.Address(1))

	if switches := c.Nbctl("--db="+northbound, "ls-list"); !containsAll(switches, []string{tenant.Subnet.Name, "someone-elses"}) {
		c.T.Errorf("the existing OVN has the switches\n%s", switches)
	}
	for _, node := range lab.Nodes {
		if pinned := c.Host(node).Run("ovs-vsctl", "--if-exists", "get", "Open_vSwitch", ".", "external_ids:ovn-match-northd-version"); strings.Contains(pinned, "true") {
			c.T.Errorf("%s would ignore an existing OVN of another release", node)
		}
	}
	c.Eventually("the doctor to find no fault", func() error {
		out, err := c.Host(lab.Node1).Try("weft", "doctor")
		if err != nil {
			return fmt.Errorf("%w\n%s", err, out)
		}
		return nil
	})
}

// The store is outside the cluster, and wants TLS and a password.
func TestExistingCounterStore(t *testing.T) {
	Slow(t)
	c := Disruptive(t)
	const port, password, store = "16379", "open sesame", "policies.counterStore."
	address, folder := lab.Control.IPv4().String(), t.TempDir()
	certificate, key, err := cert.GenerateSelfSignedCertKey(address, nil, nil)
	c.Must(err)
	c.Must(os.WriteFile(folder+"/crt", certificate, 0o600))
	c.Must(os.WriteFile(folder+"/key", key, 0o600))
	serve(c, lab.Control, "redis-server", "--bind", address, "--port", "0", "--tls-port", port, "--tls-cert-file", folder+"/crt", "--tls-key-file", folder+"/key",
		"--tls-auth-clients", "no", "--requirepass", password, "--save", "", "--dir", folder)
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: lab.Namespace, Name: c.Name("counters")},
		Data:       map[string][]byte{"auth": []byte(password + "\n"), "ca.pem": certificate},
	}
	c.Create(secret)
	c.SetValues(store+"url=rediss://"+address+":"+port+"/2", store+"secret.name="+secret.Name, store+"secret.passwordKey=auth", store+"secret.caKey=ca.pem",
		store+"timeout=20s", store+"onFailure=deny")
	testLimitsHoldExactly(c)
}
