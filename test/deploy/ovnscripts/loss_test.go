package ovnscripts

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weftnet/weft/ovn/ovntest"
	"github.com/weftnet/weft/test/testenv"
)

// lose stops the daemons on every member, removes the databases' files, and returns the function that starts them again.
func (c *cluster) lose(daemons []string, databases ...string) (start func()) {
	c.awaitMembers()
	// A cluster that has run for a while is far ahead of a new one.
	c.members[0].await(`for i in {1..100}; do
		ovsdb-client transact %s '["OVN_Southbound", {"op": "update", "table": "SB_Global", "where": [], "row": {"external_ids": ["map", [["n", "'$i'"]]]}}]'
	done`, c.remotes(southboundPort))
	c.nbctl("--wait=hv sync")
	for _, member := range c.members {
		member.stop(daemons...)
	}
	for _, member := range c.members {
		for _, database := range databases {
			must(c.t, os.Remove(filepath.Join(member.disk, "var/lib/ovn", "ovn"+database+"_db.db")))
		}
	}
	return func() {
		for _, member := range c.members {
			member.start("central.sh", daemons...)
		}
		c.awaitMembers()
	}
}

func TestLossOfTheSouthboundDatabase(t *testing.T) {
	testenv.Slow(t)
	eachSize(t, ovntest.Newest, func(c *cluster) {
		c.lose([]string{"southbound"}, "sb")()
		c.addPods()
	})
}

func TestLossOfTheNorthboundDatabase(t *testing.T) {
	testenv.Slow(t)
	eachSize(t, ovntest.Newest, func(c *cluster) {
		c.lose([]string{"northbound"}, "nb")()
		c.nbctl("get NB_Global . _uuid")
		for _, member := range c.members {
			if status := member.await("ovn-appctl -t /run/ovn/ovn-northd.ctl status"); status != "Status: paused" {
				c.t.Errorf("with nothing to translate, ovn-northd on %s has %s", member.name, status)
			}
		}
		must(c.t, c.ping())
		c.addPods()
	})
}

// The nodes connect to the empty southbound database, and go on forwarding for as long as Weft's leader is away.
func TestLossOfEveryMembersDisk(t *testing.T) {
	testenv.Slow(t)
	eachSize(t, ovntest.Newest, func(c *cluster) {
		start := c.lose(centralDaemons, "nb", "sb")
		var before []string
		for _, node := range c.nodes {
			before = append(before, flows(node))
		}
		start()
		for i, node := range c.nodes {
			node.await(`[[ $(ovn-appctl -t ovn-controller connection-status) == connected ]]`)
			if len(c.members) > 1 {
				awaitLog(node, "ovn-controller", "Resetting southbound database cluster state", 0)
			}
			must(c.t, c.ping())
			if after := flows(node); after != before[i] {
				c.t.Errorf("%s had %d flows, and has %d", node.name, strings.Count(before[i], "\n"), strings.Count(after, "\n"))
			}
		}
		c.addPods()
	})
}
