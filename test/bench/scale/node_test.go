package scale

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/ovn/ovntest"
)

// ownFolders gives an agent, in a mount namespace of its own, the node's folders in place of the machine's.
const ownFolders = `node=$1 bin=$2 ovs=$3; shift 3
mount --bind "$bin" "$node/run/bin"
mount --bind "$ovs" "$node/run/openvswitch"
for dir in run var/lib opt sys/fs/bpf etc; do mount --rbind "$node/$dir" "/$dir"; done
exec /run/bin/weft agent "$@"`

// node has Open vSwitch, ovn-controller and an agent with its default settings.
// Its link api0 carries nothing but its talk with the API server.
type node struct {
	*process
	t       *testing.T
	name    string
	host    *nstest.Host
	dir     string
	ovn     *ovntest.OVN
	chassis *ovntest.Chassis
}

func nodeName(i int) string { return fmt.Sprint("node-", i) }

func nodeAddress(i int) string { return fmt.Sprintf("172.18.%d.%d", i/250, 1+i%250) }

func newNode(t *testing.T, i int, host *nstest.Host, api *apiServer, ovn *ovntest.OVN) *node {
	n := &node{t: t, name: nodeName(i), host: host, ovn: ovn, dir: filepath.Join(ovn.Dir, fmt.Sprint("root", i))}
	api.host.IP("link add %[1]s type veth peer name api0 netns %[2]s\nlink set %[1]s master api up", n.name, host.Path)
	host.IP("addr add 198.51.100.%d/24 dev api0\nlink set api0 up\naddr add %s/16 dev eth0\nlink set eth0 up", 10+i, nodeAddress(i))
	for _, dir := range []string{"run/bin", "run/openvswitch", "var/lib", "opt", "sys/fs/bpf", "etc"} {
		must(t, os.MkdirAll(filepath.Join(n.dir, dir), 0o700))
	}
	must(t, os.WriteFile(n.dir+"/etc/kubeconfig", fmt.Appendf(nil, kubeconfigFormat, n.name), 0o600))
	must(t, unix.Mount("bpf", n.dir+"/sys/fs/bpf", "bpf", 0, ""))
	t.Cleanup(func() { must(t, unix.Unmount(n.dir+"/sys/fs/bpf", unix.MNT_DETACH)) })
	n.chassis = ovn.Chassis(n.name, host.Path)
	return n
}

func (n *node) startAgent() {
	bin, err := filepath.Abs(checkout + "/bin")
	must(n.t, err)
	n.process = start(n.t, n.host, n.dir+"/agent.log", "unshare", "--mount", "sh", "-ec", ownFolders, "sh", n.dir, bin, n.chassis.RunDir,
		"--node-name", n.name, "--kubeconfig", "/etc/kubeconfig", "--ovn-nb", n.ovn.NB, "--ovn-sb", n.ovn.SB,
		"--cni-bin-dir", "/opt/cni/bin", "--cni-conf-dir", "/etc/cni/net.d", "--load-balancer-ranges", "172.18.200.0/24")
}

func (n *node) status() (agentapi.Status, error) {
	return agentapi.Get[agentapi.Status](n.t.Context(), agentapi.NewClient(n.dir+agentapi.DefaultSocket), "/v1/status")
}

// awaitLeader returns once the agent knows that the named node leads.
func (n *node) awaitLeader(name string) {
	n.await(name+" to lead", func() error {
		status, err := n.status()
		if err == nil && status.Leader != name {
			return fmt.Errorf("the leader is %q", status.Leader)
		}
		return err
	})
}

// awaitHealthy returns once the agent is ready and, if it leads, its last pass has succeeded.
func (n *node) awaitHealthy() {
	n.await(n.name+" to be healthy", func() error {
		status, err := n.status()
		for _, check := range status.Checks {
			if !check.OK && (!check.Advisory || check.Name == "control plane") {
				return fmt.Errorf("%s: %s", check.Name, check.Message)
			}
		}
		return err
	})
}

// metric returns the value of one of the agent's metrics that has no labels.
func (n *node) metric(name string) float64 {
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", n.dir+agentapi.DefaultSocket)
		},
	}}
	response, err := client.Get("http://agent/metrics")
	must(n.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(n.t, err)
	match := regexp.MustCompile(`(?m)^` + name + ` (\S+)$`).FindSubmatch(text)
	if match == nil {
		n.t.Fatalf("%s has no metric %s", n.name, name)
	}
	value, err := strconv.ParseFloat(string(match[1]), 64)
	must(n.t, err)
	return value
}

// received returns the bytes that the API server has sent to the node, headers included.
func (n *node) received() float64 {
	handle, err := netlink.NewHandleAt(n.host.NS, unix.NETLINK_ROUTE)
	must(n.t, err)
	defer handle.Close()
	link, err := handle.LinkByName("api0")
	must(n.t, err)
	return float64(link.Attrs().Statistics.RxBytes)
}
