package e2e

import (
	"errors"
	"path/filepath"
	"strings"

	"github.com/cilium/ebpf"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/test/lab"
)

func (t *trial) editRows() excuse {
	record := func(pod *Pod) string { return network.PodRecordName(t.tenant.Name, pod.Object.Name) }
	t.change()
	t.Nbctl("lsp-del", record(t.pods[0]), "--", "lsp-set-addresses", record(t.pods[1]), "02:00:00:00:00:99 10.30.0.99",
		"--", "clear", "Logical_Router", t.tenant.Name, "static_routes", "policies")
	// As a release with another format would have left them.
	t.Nbctl("set", "Logical_Router", t.tenant.Name, `external_ids:"weft:format"=0`,
		"--", "create", "Logical_Switch", "name=former", `external_ids:"weft:id"=former`, `external_ids:"weft:format"=0`)
	t.Sbctl("chassis-del", string(lab.Node3))
	t.Must(t.Client.Delete(t.Context(), &kubeovnv1.IP{ObjectMeta: metav1.ObjectMeta{Name: record(t.pods[2])}}))
	node := t.Host(lab.Node2)
	row := node.Run("ovs-vsctl", "--bare", "--columns=name", "find", "Interface", "external_ids:iface-id="+record(t.pods[1]))
	node.Run("ovs-vsctl", "del-port", row, "--", "remove", "Open_vSwitch", ".", "external_ids", "ovn-encap-ip")
	return nobody
}

func (t *trial) editLinks() excuse {
	t.change()
	for i, command := range []string{"set %s down", "del %s"} {
		for _, pod := range WeftJSON[[]agentapi.Pod](t.Cluster, lab.Nodes[i], "pods", "--namespace", t.tenant.Name) {
			if pod.Name == t.pods[i].Object.Name {
				t.Host(lab.Nodes[i]).Run(strings.Fields("ip link " + strings.Replace(command, "%s", pod.Interface, 1))...)
			}
		}
	}
	t.Host(lab.Node2).Run("sh", "-ec", "ip link del ovn0; nft flush ruleset")
	t.Host(lab.Node3).Run("sh", "-ec", `
		ip link del weft-svc
		ip route flush dev ovn0 proto 87
		for space in /run/netns/weft-egress-*; do nsenter --net=$space ip link del outside; done`)
	// A pod's Service connections are kept by its veth.
	return func(f *flow) bool {
		return f.replica == lab.Node3 || f.is("ClusterIP") && f.nodes[0] == lab.Node2 || f.is("new connections") && through(lab.Node2)(f)
	}
}

func (t *trial) editMaps() excuse {
	t.change()
	root, err := lab.Node2.Root()
	t.Must(err)
	for _, name := range []string{"frontends", "backends", "members", "node_addresses", "routers", "slots", "flows"} {
		paths, err := filepath.Glob(root + "/sys/fs/bpf/weft/*/maps/" + name)
		if err != nil || len(paths) != 1 {
			t.T.Fatalf("the map %s is pinned at %q: %v", name, paths, err)
		}
		t.Must(emptyMap(paths[0]))
	}
	t.Host(lab.Node3).Run("sh", "-ec", "rm -r /sys/fs/bpf/weft/links /sys/fs/bpf/weft/services-*")
	// node3 has lost its programs, and node2 its Services, until the repair.
	return func(f *flow) bool { return through(lab.Node3)(f) || f.is("new connections") && f.nodes[0] == lab.Node2 }
}

func emptyMap(path string) error {
	m, err := ebpf.LoadPinnedMap(path, nil)
	if err != nil {
		return err
	}
	defer m.Close()
	// The programs may add entries meanwhile, so this is bounded by the map's size.
	for range m.MaxEntries() {
		key, err := m.NextKeyBytes(nil)
		if key == nil {
			return err
		}
		if err := m.Delete(key); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
			return err
		}
	}
	return nil
}
