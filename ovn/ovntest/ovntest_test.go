package ovntest_test

import (
	"strings"
	"testing"

	"github.com/weftnet/weft/ovn/ovntest"
)

func TestTracesAPacketAfterARestart(t *testing.T) {
	t.Parallel()
	ovntest.EachVersion(t, func(t *testing.T, ovn *ovntest.OVN) {
		if version := ovn.Nbctl("--version"); !strings.Contains(version, ovn.Version) {
			t.Errorf("ovn-nbctl is not release %s: %s", ovn.Version, version)
		}
		ovn.Nbctl("ls-add", "net", "--", "lsp-add", "net", "a", "--", "lsp-add", "net", "b",
			"--", "lsp-set-addresses", "b", "02:00:00:00:00:0b")
		ovn.NBServer.Stop()
		ovn.NBServer.Start()

		trace := ovn.Trace("net", `inport == "a" && eth.dst == 02:00:00:00:00:0b`, "--minimal")
		if !strings.Contains(trace, `output("b")`) {
			t.Errorf("the packet did not reach b:\n%s", trace)
		}
	})
}
