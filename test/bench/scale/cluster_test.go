package scale

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/ovn/ovntest"
)

// checkout has the CRDs, and in bin/ the agent that 'make build' made.
const checkout = "../../.."

const podsPerNode = 100

// cluster has two real nodes. Its agents do not run until they are started.
type cluster struct {
	t                *testing.T
	api              *apiServer
	ovn              *ovntest.OVN
	leader, follower *node
	tenants          []tenant
	nodes            int
	sentinels        int
}

// newCluster stores the objects of that many tenants, and of the nodes that their pods need.
func newCluster(t *testing.T, tenants int) *cluster {
	hosts := [2]*nstest.Host{nstest.NewHost(t), nstest.NewHost(t)}
	if out, err := exec.Command(checkout+"/hack/tools.sh", "lab", "ovn-"+ovntest.Newest).CombinedOutput(); err != nil {
		t.Fatalf("install the API server and OVN: %v\n%s", err, out)
	}
	if _, err := os.Stat(checkout + "/bin/weft"); err != nil {
		t.Fatalf("%v; run 'make build'", err)
	}
	hosts[0].IP("link add eth0 type veth peer name eth0 netns %s", hosts[1].Path)
	c := &cluster{t: t, api: startAPIServer(t), ovn: ovntest.Start(t, ovntest.Newest), nodes: max(len(hosts), tenants*podsPerTenant/podsPerNode)}
	c.leader, c.follower = newNode(t, 0, hosts[0], c.api, c.ovn), newNode(t, 1, hosts[1], c.api, c.ovn)
	for i := range c.nodes {
		_, err := c.api.client.CoreV1().Nodes().Create(t.Context(), &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: nodeName(i)},
			Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: nodeAddress(i)}}},
		}, metav1.CreateOptions{})
		must(t, err)
	}
	for i := range tenants {
		c.tenants = append(c.tenants, tenant{c, i})
	}
	c.eachTenant(tenant.create)
	return c
}

func (c *cluster) agents() []*node { return []*node{c.leader, c.follower} }

func (c *cluster) startAgents() {
	c.leader.startAgent()
	c.leader.awaitLeader(c.leader.name)
	c.follower.startAgent()
}

// awaitAgents returns once both are healthy, after the leader's first pass.
func (c *cluster) awaitAgents() {
	c.follower.awaitLeader(c.leader.name)
	c.leader.await("a pass", func() error {
		if c.leader.metric("weft_leader_pass_seconds_count") == 0 {
			return fmt.Errorf("%s has made none", c.leader.name)
		}
		return nil
	})
	for _, n := range c.agents() {
		n.awaitHealthy()
	}
}

const sentinelPrefix = "sentinel-"

// flush waits for the leader to annotate a new namespace, a write that queues behind all its earlier ones.
func (c *cluster) flush() {
	c.sentinels++
	name, seen := fmt.Sprint(sentinelPrefix, c.sentinels), len(c.api.log())
	_, err := c.api.client.CoreV1().Namespaces().Create(c.t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	must(c.t, err)
	c.leader.await("the leader's writes", func() error {
		for _, r := range c.api.log()[seen:] {
			seen++
			if r.isWrite() && r.ObjectRef.Name == name {
				return nil
			}
		}
		return fmt.Errorf("namespace %s has no %s", name, network.AnnotationCIDR)
	})
}

// settle returns once the statuses count every pod, and OVN has caught up.
func (c *cluster) settle() {
	c.awaitAgents()
	for _, tenant := range c.tenants {
		c.leader.await(tenant.name(), tenant.reported)
	}
	c.flush()
	c.ovn.Nbctl("--wait=hv", "sync")
}

// monitor notes when values first appear in a column of the northbound database.
type monitor struct {
	*process
	mu   sync.Mutex
	seen map[string]time.Time
}

func (c *cluster) monitor(table, column string) *monitor {
	lines, out, err := os.Pipe()
	must(c.t, err)
	defer out.Close()
	cmd := c.ovn.Command(c.t.Context(), "ovsdb-client", "--format=csv", "--data=bare", "--no-headings", "monitor", c.ovn.NB, "OVN_Northbound", table, column)
	cmd.Stdout = out
	m := &monitor{process: adopt(c.t, cmd), seen: map[string]time.Time{}}
	go func() {
		defer lines.Close()
		for scanner := bufio.NewScanner(lines); scanner.Scan(); {
			line, now := scanner.Text(), time.Now()
			value := strings.Trim(line[strings.LastIndexByte(line, ',')+1:], `"`)
			m.mu.Lock()
			if m.seen[value].IsZero() {
				m.seen[value] = now
			}
			m.mu.Unlock()
		}
	}()
	return m
}

// committed waits for a value, and returns when the database announced it.
func (m *monitor) committed(value string) (at time.Time) {
	m.await(value, func() error {
		m.mu.Lock()
		defer m.mu.Unlock()
		at = m.seen[value]
		if at.IsZero() {
			return fmt.Errorf("OVN has not got it, among %d others", len(m.seen))
		}
		return nil
	})
	return at
}
