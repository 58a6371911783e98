package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/ovn/ovntest"
	"github.com/weftnet/weft/test/bench"
	"github.com/weftnet/weft/test/lab"
)

// TestBenchSouthboundLeader kills a replica together with the leader of a southbound Raft cluster, which the lab does not have.
func TestBenchSouthboundLeader(t *testing.T) {
	bench.Select(t, "failover")
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	o, c := ovntest.Start(t, ovntest.Newest), newCluster(t, 2)
	members := clusterSouthbound(o)
	c.addGateway("g", "bfd: {minRX: 100, minTX: 100, multiplier: 3}")
	r := newChassisRig(c, o)
	// The userspace datapath does not finish checksums.
	must(errors.Join(runIn(r.pod, "ethtool", "-K", "eth0", "tx", "off"), runIn(r.outside, "ethtool", "-K", "eth1", "tx", "off")))
	home, standby := r.startReplica("g", "n1"), r.startReplica("g", "n2")
	server := netip.MustParseAddrPort("192.0.2.1:7")
	must(echoUDP(t, r.outside, server))

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Minute)
	defer cancel()
	meter, err := lab.StartGapMeter(ctx, lab.Netns(r.pod.Path), server)
	must(err)
	defer meter.Close()
	var gaps []float64
	for range bench.Runs(t, 10) {
		nstest.Eventually(t, func() error {
			if len(home.Status().Held) == 0 || len(standby.Status().Held) > 0 {
				return errors.New("the egress IP is not at home")
			}
			return nil
		})
		leader := raftLeader(t, o, members)
		_, err := meter.Longest(ctx)
		must(err)
		leader.Stop()
		must(runIn(r.node, "nsenter", "--net="+home.netns, "sh", "-ec", `printf 'link set inside down\nlink set outside down\n' | ip -batch -`))
		gap, err := meter.Longest(ctx)
		must(err)
		t.Log("gap:", gap)
		gaps = append(gaps, float64(gap.Milliseconds()))
		leader.Start()
		must(home.Apply(c.plan("g"), 1400))
	}
	bench.Record(t, "egress_southbound_leader_ms", bench.Median(gaps))
}

// clusterSouthbound replaces the southbound database by three members, with the chart's election timer.
func clusterSouthbound(o *ovntest.OVN) (members []*ovntest.Daemon) {
	o.Northd.Stop()
	o.SBServer.Stop()
	var addresses []string
	path := func(member int, suffix string) string { return filepath.Join(o.Dir, fmt.Sprint("sb", member, suffix)) }
	for i := range 3 {
		if i == 0 {
			o.Run("ovsdb-tool", "--election-timer=5000", "create-cluster", path(i, ".db"), filepath.Join(o.Dir, "sb.db"), "unix:"+path(i, ".raft"))
		} else {
			o.Run("ovsdb-tool", "join-cluster", path(i, ".db"), "OVN_Southbound", "unix:"+path(i, ".raft"), "unix:"+path(0, ".raft"))
		}
		members = append(members, o.Daemon(fmt.Sprint("sb", i), "ovsdb-server", "--remote=punix:"+path(i, ".sock"), path(i, ".db")))
		addresses = append(addresses, "unix:"+path(i, ".sock"))
	}
	o.SB = strings.Join(addresses, ",")
	o.Northd = o.Daemon("clustered-northd", "ovn-northd", "--ovnnb-db="+o.NB, "--ovnsb-db="+o.SB)
	return members
}

// raftLeader waits until every member knows the leader.
func raftLeader(t *testing.T, o *ovntest.OVN, members []*ovntest.Daemon) (leader *ovntest.Daemon) {
	nstest.Eventually(t, func() error {
		var statuses []string
		for _, member := range members {
			status := o.Run("ovs-appctl", "-t", member.Control, "cluster/status", "OVN_Southbound")
			if !strings.Contains(status, "Status: cluster member") || strings.Contains(status, "Leader: unknown") {
				return errors.New(status)
			}
			statuses = append(statuses, status)
		}
		at := slices.IndexFunc(statuses, func(status string) bool { return strings.Contains(status, "Role: leader") })
		if at < 0 {
			return errors.New("no member leads")
		}
		leader = members[at]
		return nil
	})
	return leader
}

func echoUDP(t *testing.T, host *nstest.Host, address netip.AddrPort) error {
	return namespaces.Do(host.NS, func() error {
		conn, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(address))
		if err != nil {
			return err
		}
		t.Cleanup(func() { conn.Close() })
		go func() {
			buffer := make([]byte, 64)
			for n, from, err := conn.ReadFrom(buffer); err == nil; n, from, err = conn.ReadFrom(buffer) {
				_, _ = conn.WriteTo(buffer[:n], from)
			}
		}()
		return nil
	})
}
