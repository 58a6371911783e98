package datapath

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/ovn/ovntest"
	"github.com/weftnet/weft/test/bench"
	"github.com/weftnet/weft/test/lab"
)

// TestBenchSouthboundLeader cuts off a replica's node as the leader of a southbound Raft cluster dies, which the lab does not have.
func TestBenchSouthboundLeader(t *testing.T) {
	bench.Select(t, "failover")
	var members []*ovntest.Daemon
	r := newFailoverRig(t, "{}", "", func(o *ovntest.OVN) { members = clusterSouthbound(o) })
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Minute)
	defer cancel()
	var meters []*lab.GapMeter
	for _, server := range []netip.Addr{r.outside.v4, r.outside.v6} {
		meter, err := lab.StartGapMeter(ctx, lab.Netns(r.client.Path), netip.AddrPortFrom(server, whoPort))
		must(t, err)
		defer meter.Close()
		meters = append(meters, meter)
	}
	longest := func() (worst time.Duration) {
		for _, meter := range meters {
			gap, err := meter.Longest(ctx)
			must(t, err)
			worst = max(worst, gap)
		}
		return worst
	}
	var gaps []float64
	for range bench.Runs(t, 10) {
		r.awaitHome()
		leader := raftLeader(t, r.ovn, members)
		r.awaitOverrides(0)
		longest()
		leader.Stop()
		mend := r.cutHome()
		gap := longest()
		t.Log("gap:", gap)
		gaps = append(gaps, float64(gap.Milliseconds()))
		leader.Start()
		r.awaitOverrides(0) // OVN has learned of the move
		mend()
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
