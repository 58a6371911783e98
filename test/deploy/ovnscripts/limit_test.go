package ovnscripts

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/ovn/ovntest"
)

func TestDaemonsRaiseTheirLimitOfOpenFiles(t *testing.T) {
	c := newCluster(t, ovntest.Newest, 1)
	if soft := c.nodes[0].await("ulimit -Sn"); soft != "1024" {
		t.Fatalf("containers start with a limit of %s", soft)
	}
	for _, h := range []*host{c.members[0], c.nodes[0]} {
		for daemon, container := range h.containers {
			var limit unix.Rlimit
			must(t, unix.Prlimit(int(container.pid.Load()), unix.RLIMIT_NOFILE, nil, &limit))
			if want := min(limit.Max, 1<<20); limit.Cur != want || want <= softFileLimit {
				t.Errorf("%s may open %d files, under a hard limit of %d", daemon, limit.Cur, limit.Max)
			}
		}
	}
}
