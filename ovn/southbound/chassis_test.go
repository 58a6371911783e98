package southbound

import (
	"slices"
	"strings"
	"testing"

	"github.com/weftnet/weft/ovn/ovntest"
)

func TestRemovedChassisFreesItsTunnelAddress(t *testing.T) {
	t.Parallel()
	ovntest.EachVersion(t, func(t *testing.T, o *ovntest.OVN) {
		o.Sbctl("chassis-add", "id1", "geneve", "192.0.2.1", "--", "set", "Chassis", "id1", "hostname=gone")
		o.Sbctl("chassis-add", "id2", "geneve", "192.0.2.2", "--", "set", "Chassis", "id2", "hostname=stays")
		for range 2 {
			if err := RemoveChassis(t.Context(), o.SB, "", "gone"); err != nil {
				t.Fatal(err)
			}
		}
		o.Sbctl("chassis-add", "id3", "geneve", "192.0.2.1")
		names := strings.Fields(o.Sbctl("--bare", "--columns=name", "list", "Chassis"))
		slices.Sort(names)
		if !slices.Equal(names, []string{"id2", "id3"}) {
			t.Errorf("the chassis are %v", names)
		}
	})
}
