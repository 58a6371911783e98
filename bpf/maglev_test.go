package bpf

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/netip"
	"testing"

	"github.com/weftnet/weft/bpf/internal/object"
)

// During an upgrade, nodes of two releases must send a flow to the same backend. These digests may therefore never change.
func TestMaglevTablesMatchEarlierReleases(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		first    string
		backends int
		digest   string
	}{
		{"10.16.0.1", 1, "e3b0c44298fc1c14"},
		{"10.16.0.1", 2, "95868cfb64a35a82"},
		{"10.16.0.1", 16, "63d99b03815c2479"},
		{"10.16.0.1", 17, "ba9de733bba921ae"},
		{"10.16.0.1", 256, "7e0a69b1f2cb71a3"},
		{"10.16.0.1", 1000, "c6a65049660bdb75"},
		{"fd00:10:16::1", 3, "57538b70f04b5380"},
		{"fd00:10:16::1", 257, "3331c356398d4ce6"},
	} {
		var backends []object.CacheBackend
		address := netip.MustParseAddr(test.first)
		for i := range test.backends {
			backends = append(backends, object.CacheBackend{Address: encodeAddress(address), Port: swapPort(uint16(8080 + i%3))})
			address = address.Next()
		}
		encoded, err := binary.Append(nil, binary.BigEndian, maglevTable(backends, maglevSize(len(backends))))
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprintf("%.8x", sha256.Sum256(encoded)); got != test.digest {
			t.Errorf("the table for %d backends from %s has the digest %s, want %s", test.backends, test.first, got, test.digest)
		}
	}
}
