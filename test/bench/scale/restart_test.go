package scale

import (
	"encoding/json"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weftnet/weft/test/testenv"
)

func TestRestartWithNothingChangedWritesNothing(t *testing.T) {
	testenv.Slow(t)
	c := newCluster(t, 2)
	c.startAgents()
	c.settle()
	c.eachTenant(tenant.publishEndpoints)
	c.settle()
	c.restart()
}

// restart stops both agents and starts them again, and returns how long the start took.
// It fails the test if they write anything but the Lease and the northbound database's writer key.
func (c *cluster) restart() time.Duration {
	c.follower.stop(syscall.SIGTERM)
	c.leader.stop(syscall.SIGTERM)
	// A log that has just been compacted is only appended to.
	c.ovn.Run("ovs-appctl", "-t", c.ovn.NBServer.Control, "ovsdb-server/compact")
	stored, requests := len(c.northboundLog()), len(c.api.log())

	began := time.Now()
	c.startAgents()
	c.awaitAgents()
	took := time.Since(began)
	c.settle()

	for _, r := range c.api.log()[requests:] {
		if r.isWrite() && !strings.HasPrefix(r.ObjectRef.Name, sentinelPrefix) {
			c.t.Errorf("after a restart, %s asked to %s %s", r.User.Username, r.Verb, r.RequestURI)
		}
	}
	tookOver := false
	for line := range strings.Lines(c.northboundLog()[stored:]) {
		if strings.HasPrefix(line, "OVSDB JSON") {
			continue
		}
		var tables map[string]json.RawMessage
		must(c.t, json.Unmarshal([]byte(line), &tables))
		for table, rows := range tables {
			// NB_Global also holds the sequence numbers of settle's wait.
			tookOver = tookOver || strings.Contains(string(rows), "weft:writer")
			if table != "NB_Global" && !strings.HasPrefix(table, "_") {
				c.t.Errorf("after a restart, the northbound table %s changed: %.300s", table, rows)
			}
		}
	}
	if !tookOver {
		c.t.Error("the northbound database's log does not show the new leader")
	}
	return took
}

func (c *cluster) northboundLog() string {
	log, err := os.ReadFile(c.ovn.Dir + "/nb.db")
	must(c.t, err)
	return string(log)
}
