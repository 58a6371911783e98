package e2e

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/weftnet/weft/test/lab"
)

var raftMembers = []lab.Host{lab.Control, lab.Node2, lab.Node3}

// raftStatus is what a member says of the northbound ("nb") or southbound ("sb") cluster.
func raftStatus(c *Cluster, member lab.Host, database string) (string, error) {
	name := map[string]string{"nb": "OVN_Northbound", "sb": "OVN_Southbound"}[database]
	return c.Host(member).Try("ovn-appctl", "--timeout=10", "-t", "/run/ovn/ovn"+database+"_db.ctl", "cluster/status", name)
}

// awaitRaft waits until each member knows all the others in both databases, and a leader.
func awaitRaft(c *Cluster, members []lab.Host) {
	c.T.Helper()
	for _, member := range members {
		for _, database := range []string{"nb", "sb"} {
			c.Eventually(fmt.Sprintf("%s to join %s", member, database), func() error {
				status, err := raftStatus(c, member, database)
				joined := strings.Contains(status, "Status: cluster member") && !strings.Contains(status, "Leader: unknown")
				if err == nil && (!joined || strings.Count(status, " at ") < len(members)) {
					return errors.New(status)
				}
				return err
			})
		}
	}
}

// growCentral has the chart turn the lab's databases into a Raft cluster. When the test ends, one node starts again from nothing.
func growCentral(c *Cluster) {
	var values []string
	for i, h := range raftMembers {
		values = append(values, fmt.Sprintf("ovn.central.nodes[%d].name=%s,ovn.central.nodes[%[1]d].address=%[3]s", i, h, h.IPv4()))
	}
	c.T.Cleanup(func() {
		c.Must(c.Lab.Upgrade(c.Context()))
		for _, member := range raftMembers {
			// The single node refuses a cluster's files, so it does not start until they have gone.
			c.Eventually("OVN to stop on "+string(member), func() error {
				if running, err := c.Host(member).Try("pgrep", "--list-full", "--full", string(Northbound+"|"+Southbound)); err == nil {
					return fmt.Errorf("still running: %s", running)
				}
				return nil
			})
			c.Host(member).Run("sh", "-c", "rm /var/lib/weft-ovn/*.db")
		}
		c.awaitRoll()
	})
	c.Must(c.Lab.Upgrade(c.Context(), values...))
	awaitRaft(c, raftMembers)
	c.awaitRoll()
}

// loseRaftLeader silences a member, which is harder on its clients than closing their connections.
func (t *trial) loseRaftLeader() excuse {
	var leader lab.Host
	t.Eventually("a southbound leader", func() error {
		for _, leader = range raftMembers {
			if status, _ := raftStatus(t.Cluster, leader, "sb"); strings.Contains(status, "Role: leader") {
				return nil
			}
		}
		return errors.New("no member leads")
	})
	daemons := []Process{Northbound, Southbound, Northd}
	restart := t.undo(func() {
		for _, daemon := range daemons {
			t.Signal(leader, daemon, "KILL")
		}
	})
	for _, daemon := range daemons {
		t.Signal(leader, daemon, "STOP")
	}
	t.change()
	t.awaitChange()
	restart()
	awaitRaft(t.Cluster, raftMembers)
	return nobody
}

var (
	clusterID = regexp.MustCompile(`Cluster ID: .*`)
	serverID  = regexp.MustCompile(`Server ID: \w+ \((.*)\)`)
)

func (t *trial) northboundStatus(member lab.Host) string {
	status, err := raftStatus(t.Cluster, member, "nb")
	t.Must(err)
	return status
}

// loseRaftDisk takes the member that made the cluster, which must not make another while the others are silent.
func (t *trial) loseRaftDisk() excuse {
	first, before := raftMembers[0], t.northboundStatus(raftMembers[0])
	thaws := []func(){t.Freeze(raftMembers[1], Northbound), t.Freeze(raftMembers[2], Northbound)}
	t.Host(first).Run("rm", "/var/lib/weft-ovn/ovnnb_db.db")
	t.Signal(first, Northbound, "KILL")
	t.change()
	t.Eventually("the first member to wait for the others", func() error {
		_, err := t.Host(first).Try("sh", "-c", "grep -q 'waiting for most' /var/log/pods/*_weft-ovn-central-*/northbound/*.log")
		return err
	})
	for _, thaw := range thaws {
		thaw()
	}
	awaitRaft(t.Cluster, raftMembers)
	if was, is := clusterID.FindString(before), clusterID.FindString(t.northboundStatus(first)); was != is {
		t.T.Errorf("%s had %q, and now has %q", first, was, is)
	}
	t.Host(first).Run("ovn-appctl", "-t", "/run/ovn/ovnnb_db.ctl", "cluster/kick", "OVN_Northbound", serverID.FindStringSubmatch(before)[1])
	return nobody
}

// wipingRaft has the cluster of one database, "nb" or "sb", start as in a new installation.
func wipingRaft(server Process, database string) func(*trial) excuse {
	return func(t *trial) excuse {
		identity := func() string {
			status, err := raftStatus(t.Cluster, raftMembers[0], database)
			t.Must(err)
			return clusterID.FindString(status)
		}
		before := identity()
		for _, member := range raftMembers {
			t.Signal(member, server, "STOP")
			t.Host(member).Run("rm", "/var/lib/weft-ovn/ovn"+database+"_db.db")
		}
		for _, member := range raftMembers {
			t.Signal(member, server, "KILL")
		}
		t.change()
		awaitRaft(t.Cluster, raftMembers)
		if identity() == before {
			t.T.Fatal("the database was not lost")
		}
		return func(f *flow) bool { return f.is("HTTP") }
	}
}
