package upstream

import (
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// cluster is a backend's endpoints with their pools. Rules that reach one *table.Backend alike share it.
type cluster struct {
	protocol table.BackendProtocol // Auto only under TLS
	members  []member
	serving  []int32 // indexes of the members that take new requests

	local, remote []int32 // serving, by zone
	zones         int
	config        *table.Backend
	lease         *state.Lease

	byPin     func() map[uint64]int32
	byAddress func() map[netip.AddrPort]int32
	pins      func() []uint64

	mu      sync.Mutex
	maglevs map[int][]int32
	tenant  *budget.Tenant
}

type member struct {
	table.Endpoint
	host *host
	pool *pool
}

// host is what is known of an address in a VPC, whoever uses it.
type host struct {
	active    atomic.Int64
	firstSeen netio.Instant
}

func hostKey(e table.Endpoint) string { return e.VPC + "|" + e.Address.String() }

func (u *Upstream) cluster(lease *state.Lease, config *table.Backend, settings *ruleSettings) *cluster {
	connection := settings.traffic.Connection
	poolKey := settings.tenant.Namespace // who pays for idle connections
	if connection != (table.Connection{}) {
		poolKey += fmt.Sprint(connection)
	}
	if settings.traffic.Breaker != nil {
		poolKey += "|" + settings.name // a rule that counts its connections gets its own
	}
	if config.FromOrigin {
		poolKey += "|origin"
	}
	// The cluster keeps config alive, so its address cannot be reused while the key exists.
	return state.Get(lease, fmt.Sprintf("%p|%s|%s", config, senderKey(settings.sender, config), poolKey), func() *cluster {
		return u.newCluster(lease.Store().NewLease(), config, settings, poolKey)
	})
}

func (u *Upstream) newCluster(lease *state.Lease, config *table.Backend, settings *ruleSettings, poolKey string) *cluster {
	connection, sender := settings.traffic.Connection, senderKey(settings.sender, config)
	c := &cluster{config: config, lease: lease, tenant: settings.tenant, members: make([]member, len(config.Endpoints))}
	c.protocol = config.Protocol
	if c.protocol == table.Auto && config.TLS == nil {
		c.protocol = table.HTTP1
	}
	tlsKey := u.roots.identify(lease, config.TLS)
	for i, e := range config.Endpoints {
		key := fmt.Sprintf("%s|%s|%s|%d", sender, hostKey(e), tlsKey, connection.ProxyProtocol)
		c.members[i] = member{
			Endpoint: e,
			host:     state.Get(lease, hostKey(e), func() *host { return &host{firstSeen: netio.Now()} }),
			pool: state.Get(lease, key+"|"+poolKey, func() *pool {
				return &pool{tenant: settings.tenant, dialer: &dialer{
					upstream: u, key: key, endpoint: e, tls: config.TLS, settings: connection, fromOrigin: config.FromOrigin,
					access: u.accessFor(settings.sender.CallTo(config, e)),
				}}
			}),
		}
	}
	c.group(u.options.Zone)
	c.pins = sync.OnceValue(func() (pins []uint64) {
		for _, m := range c.members {
			pins = append(pins, pinOf(u.options.SessionKey, config.Name, m.Endpoint))
		}
		return pins
	})
	c.byPin = sync.OnceValue(func() map[uint64]int32 { return indexBy(c, func(i int) uint64 { return c.pins()[i] }) })
	c.byAddress = sync.OnceValue(func() map[netip.AddrPort]int32 {
		return indexBy(c, func(i int) netip.AddrPort { return c.members[i].Address })
	})
	return c
}

func indexBy[K comparable](c *cluster, key func(int) K) map[K]int32 {
	index := make(map[K]int32, len(c.members))
	for i := range c.members {
		index[key(i)] = int32(i)
	}
	return index
}

// group finds the members that take new requests, and sorts them by zone.
func (c *cluster) group(localZone string) {
	var draining []int32
	for i, m := range c.members {
		if m.Draining {
			draining = append(draining, int32(i))
		} else {
			c.serving = append(c.serving, int32(i))
		}
	}
	if len(c.serving) == 0 {
		c.serving = draining
	}
	if localZone == "" {
		return
	}
	zones := map[string]bool{}
	for _, i := range c.serving {
		zone := c.members[i].Zone
		zones[zone] = true
		if zone == localZone {
			c.local = append(c.local, i)
		} else {
			c.remote = append(c.remote, i)
		}
	}
	c.zones = len(zones)
}

func (c *cluster) targets(namespace string) []table.Target {
	targets := make([]table.Target, len(c.members))
	for i, m := range c.members {
		targets[i] = table.Target{
			Endpoint:  m.Endpoint,
			Namespace: namespace,
			Key:       m.pool.dialer.key,
			Protocol:  c.config.Protocol,
			TLS:       c.config.TLS != nil,
			Dial:      m.pool.dialer.probe,
		}
	}
	return targets
}

// Stop implements state.Stopper.
func (c *cluster) Stop() { c.lease.Release() }
