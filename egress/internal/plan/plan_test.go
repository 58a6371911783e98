package plan

import (
	"bytes"
	"slices"
	"testing"
)

// Agents of two releases run side by side, and some stored names differ from the Go names.
func TestStoredNamesStayAsReleased(t *testing.T) {
	p, err := Decode[Plan](`{"format":1,"uid":"uid","seats":[{"index":1,"home":"n1"}],"slots":[1,1]}`)
	if err != nil {
		t.Fatal(err)
	}
	if len(p.EgressIPsHomedOn("n1")) != 1 || !slices.Equal(p.Buckets, []int{1, 1}) {
		t.Errorf("the egress IPs are %+v and the buckets %v", p.EgressIPs, p.Buckets)
	}
	if mac := p.NextHopMAC(0xa, 1); !bytes.HasSuffix(mac, []byte{0x65, 0x95, 0xa3, 0xf1}) {
		t.Errorf("the next hop's MAC is %s, and running replicas have one that ends in 65:95:a3:f1", mac)
	}
}
