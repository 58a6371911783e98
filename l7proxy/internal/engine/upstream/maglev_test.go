package upstream

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"testing"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// During an upgrade, proxies of two releases must send a key to the same endpoint. These digests may therefore never change.
func TestMaglevChoicesMatchEarlierReleases(t *testing.T) {
	for _, test := range []struct {
		first                string
		endpoints, tableSize int
		digest               string
	}{
		{"10.16.0.1", 1, 0, "70d9e35986f63637"},
		{"10.16.0.1", 2, 0, "3fc8e901736a116d"},
		{"10.16.0.1", 30, 0, "4a5eec32c3d13aad"},
		{"10.16.0.1", 30, 1000, "4e0038ecf122b581"}, // not a prime
		{"10.16.0.1", 30, 7, "b61fddf30ec45a30"},    // fewer slots than endpoints
		{"fd00:10:16::1", 300, 0, "44aba995344ef9bb"},
	} {
		config := &table.Backend{Name: "shop/cart:8080"}
		address := netip.MustParseAddr(test.first)
		for i := range test.endpoints {
			config.Endpoints = append(config.Endpoints, table.Endpoint{
				VPC: "blue", Address: netip.AddrPortFrom(address, 8080), Draining: i%7 == 6,
			})
			address = address.Next()
		}
		hash := table.Hash{Headers: []string{"user"}, TableSize: test.tableSize}
		rule := &table.Rule{Traffic: &table.Traffic{Balancer: table.Balancer{Algorithm: table.Maglev, Hash: hash}}}
		u, lease := New(Options{Budget: budget.New(1 << 30)}), new(state.Store).NewLease()
		b := u.newBackend(lease, u.newRuleSettings(lease, rule, timeouts{}), config)

		var choices []byte
		for user := range 2000 {
			req := new(message.Request)
			req.Header.Add("user", fmt.Sprint("user-", user))
			choice := b.newChoice(req)
			choices = fmt.Appendln(choices, config.Endpoints[b.pick(&choice)].Address)
		}
		lease.Release()
		if got := fmt.Sprintf("%.8x", sha256.Sum256(choices)); got != test.digest {
			t.Errorf("the choices among %d endpoints from %s, with a table size of %d, have the digest %s, want %s",
				test.endpoints, test.first, test.tableSize, got, test.digest)
		}
	}
}

func TestATablesSizeDependsOnConfigurationAlone(t *testing.T) {
	// A namespace then has room for two tables.
	memory, store := budget.New(4<<20), new(state.Store)
	u, tenant := New(Options{Budget: memory}), memory.Tenant(store.NewLease(), "shop")
	for tenant.Borrow(1 << 10) {
	}
	memory.SetLimit(1 << 20)
	newConfig := func() *table.Backend {
		return &table.Backend{Endpoints: []table.Endpoint{
			{Address: netip.MustParseAddrPort("10.16.0.1:80")}, {Address: netip.MustParseAddrPort("10.16.0.2:80")},
		}}
	}
	expect := func(name string, config *table.Backend, full bool) *state.Lease {
		t.Helper()
		// A breaker gives each rule a cluster of its own.
		traffic := &table.Traffic{Balancer: table.Balancer{Algorithm: table.Maglev}, Breaker: new(table.DefaultBreaker())}
		lease := store.NewLease()
		settings := u.newRuleSettings(lease, &table.Rule{Name: name, Namespace: "shop", Traffic: traffic}, timeouts{})
		if slots := len(u.newBackend(lease, settings, config).maglev); (slots == table.DefaultTableSize) != full {
			t.Errorf("%s has %d slots", name, slots)
		}
		return lease
	}
	first := newConfig()
	expect("the first", first, true)
	second := expect("the second", newConfig(), true)
	expect("another rule for the first", first, true)
	expect("one too many", newConfig(), false)
	second.Release()
	expect("one in the second's place", newConfig(), true)
}
