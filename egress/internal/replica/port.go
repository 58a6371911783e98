package replica

import (
	"errors"
	"fmt"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/bfd"
	"github.com/weftnet/weft/egress/internal/failover"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/namespaces"
)

// Port is a Vpc's bfdPort: a namespace with the internal interface alone, which forwards nothing.
type Port struct {
	config    Config
	namespace *namespace
	sessions  *sessions
}

// OpenPort creates the namespace, or adopts the one that an earlier agent left.
func OpenPort(config Config) (*Port, error) {
	opened, err := openNamespace(config.Path, config.Host, false)
	if err != nil {
		return nil, err
	}
	return &Port{config: config, namespace: opened, sessions: newSessions(opened.ns, func(bfd.Status) { config.Changed() })}, nil
}

// Apply makes the port match p, and repairs drift.
func (port *Port) Apply(p *plan.Port, mtu int) error {
	s := port.namespace
	if err := namespaces.CheckFamilies(p.Addrs...); err != nil {
		return noIPv6(fmt.Sprintf("spec.bfdPort.ip of Vpc %q", p.VPC), err)
	}
	if err := errors.Join(s.setSysctls(), s.ensureInside(port.config.HostLink, p.MAC(), mtu)); err != nil {
		return err
	}
	inside, err := s.links.LinkByName(insideLink)
	if err != nil {
		return fmt.Errorf("look up device %s: %w", insideLink, err)
	}
	addresses := map[deviceAddr]time.Duration{}
	for _, addr := range p.Addrs {
		addresses[deviceAddr{insideLink, addr}] = 0
	}
	_, err = s.setAddresses(addresses)
	var routes []netlink.Route
	for _, router := range plan.Hops(namespaces.Usable(p.Hops)).RouterAddrs() {
		routes = append(routes, route(unix.RT_TABLE_MAIN, inside, ipnet.Default(router), router))
		err = errors.Join(err, s.pinNeighbour(inside, router, p.RouterMAC()))
	}
	return errors.Join(err, s.setRoutes(routes), port.sessions.set(p.Sessions, false))
}

// Sessions returns the state of the port's BFD sessions.
func (port *Port) Sessions() []bfd.Status { return port.sessions.endpoint.Sessions() }

// Suspend asks the peers to wait for the next agent, and leaves the namespace for it.
func (port *Port) Suspend() error {
	port.sessions.endpoint.Detach(failover.RestartGrace)
	port.namespace.close()
	return nil
}

// Leave ends the sessions and destroys the port.
func (port *Port) Leave() error {
	port.sessions.endpoint.Close()
	port.namespace.close()
	return Destroy(port.config.Path)
}
