package loadbalancer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/linux/garp"
	"github.com/weftnet/weft/internal/linux/veth"
)

// VIPManager puts virtual IPs, which are the Services' addresses, on one node. They stay there when it is closed.
type VIPManager struct {
	ns        netns.NsHandle
	handle    *netlink.Handle
	statePath string
	log       *slog.Logger
	listening kube.Trigger

	mu      sync.Mutex
	host    interfaces
	vips    map[netip.Addr]*vip
	sockets map[int]*garp.Link // by interface index
	// proxy is the latest verdict, and proxyDown the latest that was clear.
	proxy     proxyState
	proxyDown bool
}

// vip is an address that the node may own, and the interface that it belongs on.
type vip struct {
	Address
	election
	link netlink.Link
}

func (v *vip) routed() bool { return v.link.Attrs().Index == loopbackIndex }

// NewVIPManager returns the VIPManager of the node whose namespace is ns. statePath should not outlive a reboot.
func NewVIPManager(ns netns.NsHandle, statePath string, log *slog.Logger) (*VIPManager, error) {
	handle, err := veth.Dial(ns)
	return &VIPManager{
		ns: ns, handle: handle, statePath: statePath, log: log,
		listening: kube.NewTrigger(), sockets: map[int]*garp.Link{},
	}, err
}

// Close releases the sockets. Run must have returned.
func (m *VIPManager) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.vips = nil
	m.closeUnusedSockets()
	m.handle.Close()
}

// Sync sets the addresses that the node may own, and drops any other. It returns those that are in none
// of the node's networks. The node now has them on its loopback, and BGP must announce them.
func (m *VIPManager) Sync(want []Address) (routed []Address, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	recorded, err := Recorded(m.statePath)
	if err != nil {
		return nil, err
	}
	host, err := listInterfaces(m.handle)
	if err != nil {
		return nil, err
	}
	m.host = host
	m.vips = m.plan(host, want)
	m.closeUnusedSockets()
	if err := m.dropUnwanted(recorded); err != nil {
		m.vips = nil
		return nil, err
	}
	if err := m.prepare(recorded, want); err != nil {
		m.vips = nil // Nothing may be taken before it is filtered and recorded.
		return nil, err
	}
	var errs []error
	for _, a := range want {
		v := m.vips[a.Addr]
		if !v.routed() {
			errs = append(errs, m.listen(v.link))
		} else if err := m.add(v); err != nil {
			errs = append(errs, err)
		} else if !a.Silent && (!a.NeedsProxy || !m.proxyDown) {
			routed = append(routed, a)
		}
	}
	return routed, errors.Join(errs...)
}

// plan carries over each running election, and learns from the kernel which addresses the node has.
func (m *VIPManager) plan(host interfaces, want []Address) map[netip.Addr]*vip {
	vips := map[netip.Addr]*vip{}
	for _, a := range want {
		v := &vip{Address: a, link: host.linkFor(a.Addr)}
		if a.Silent {
			v.link = host.links[loopbackIndex]
		}
		if old := m.vips[a.Addr]; old != nil {
			v.election = old.election
		}
		v.rank = a.Rank
		v.owned = host.has(v.link, a.Addr)
		vips[a.Addr] = v
	}
	return vips
}

func (m *VIPManager) dropUnwanted(recorded []netip.Addr) error {
	for _, own := range m.host.addresses {
		prefix, link := ipnet.Prefix(own.IPNet), m.host.links[own.LinkIndex]
		v := m.vips[prefix.Addr()]
		addedByAgent := prefix.IsSingleIP() && slices.Contains(recorded, prefix.Addr())
		wantedHere := v != nil && v.link == link
		if link == nil || !addedByAgent || wantedHere {
			continue
		}
		if err := m.drop(link, prefix.Addr(), "no longer this node's to hold"); err != nil {
			return err
		}
	}
	return nil
}

// prepare filters and records the addresses before any of them is taken.
func (m *VIPManager) prepare(recorded []netip.Addr, want []Address) error {
	if addresses := slices.SortedFunc(maps.Keys(m.vips), netip.Addr.Compare); !slices.Equal(addresses, recorded) {
		if err := writeStateFile(m.statePath, addresses); err != nil {
			return err
		}
	}
	return errors.Join(inputChain.Sync(m.ns, inputRules(want)), keepSilent(m.ns, want))
}

func (m *VIPManager) listen(link netlink.Link) error {
	index := link.Attrs().Index
	if m.sockets[index] != nil {
		return nil
	}
	socket, err := garp.Open(m.ns, link.Attrs().Name)
	if err != nil {
		return err
	}
	m.sockets[index] = socket
	m.listening.Fire()
	socket.Listen(func(answer garp.Answer) { m.heard(index, answer) })
	return nil
}

func (m *VIPManager) closeUnusedSockets() {
	used := map[int]bool{}
	for _, v := range m.vips {
		used[v.link.Attrs().Index] = true
	}
	for index, socket := range m.sockets {
		if !used[index] {
			socket.Close()
			delete(m.sockets, index)
		}
	}
}

// Run takes part in the elections for the addresses on the node's links until ctx ends.
func (m *VIPManager) Run(ctx context.Context) error {
	for {
		var next <-chan time.Time
		if m.tick() {
			next = time.After(vacancyInterval / 2)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-next:
		case <-m.listening:
		}
	}
}

// tick reports whether any election is running.
func (m *VIPManager) tick() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for index, socket := range m.sockets {
		link, err := m.handle.LinkByIndex(index)
		connected := err == nil && link.Attrs().Flags&net.FlagRunning != 0
		for _, v := range m.vips {
			if v.link.Attrs().Index != index {
				continue
			}
			v.fitness = m.fitnessFor(v)
			if connected {
				m.act(v, v.tick(time.Now()), socket, "")
			} else {
				// Silence on a dead link means nothing, and another node takes over meanwhile.
				m.act(v, v.heard(time.Now(), false), socket, "the link is down")
			}
		}
	}
	return len(m.sockets) > 0
}

func (m *VIPManager) fitnessFor(v *vip) fitness {
	switch {
	case !v.NeedsProxy, m.proxy == proxyUp:
		return fit
	case m.proxyDown:
		return unfit
	}
	return doubtful
}

func (m *VIPManager) heard(index int, answer garp.Answer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch v := m.vips[answer.Addr]; {
	case v == nil, v.link.Attrs().Index != index, m.host.isOwnMAC(answer.MAC):
	case answer.Vacant:
		v.heardVacant(time.Now())
	default:
		winsTie := bytes.Compare(v.link.Attrs().HardwareAddr, answer.MAC) < 0
		m.act(v, v.heard(time.Now(), winsTie), m.sockets[index], answer.MAC.String()+" has it too")
	}
}

func (m *VIPManager) act(v *vip, next action, socket *garp.Link, whyRelease string) {
	var err error
	switch next {
	case wait:
	case probe:
		err = socket.Query(v.Addr)
		if err != nil {
			v.unanswered = 0
		}
	case take:
		err = m.add(v)
	case announce:
		err = socket.Announce(v.link.Attrs().HardwareAddr, nil, v.Addr)
	case release:
		err = m.drop(v.link, v.Addr, whyRelease)
		v.owned = false // Sync finds out if that failed.
	case resign:
		err = errors.Join(m.drop(v.link, v.Addr, "the proxy does not answer"), socket.Vacate(v.Addr))
		v.owned = false
	case vacate:
		err = socket.Vacate(v.Addr)
	}
	if err != nil {
		m.log.Warn("cannot look after a LoadBalancer address", "address", v.Addr, "error", err)
	}
}

func (m *VIPManager) add(v *vip) error {
	if v.owned {
		return nil
	}
	if err := m.handle.AddrReplace(v.link, serviceAddress(v.Addr)); err != nil {
		return fmt.Errorf("add %s to %s: %w", v.Addr, v.link.Attrs().Name, err)
	}
	v.owned = true
	m.log.Info("holding a LoadBalancer address", "address", v.Addr, "service", v.Service, "interface", v.link.Attrs().Name)
	return nil
}

func (m *VIPManager) drop(link netlink.Link, addr netip.Addr, why string) error {
	if err := m.handle.AddrDel(link, serviceAddress(addr)); err != nil {
		return fmt.Errorf("remove %s from %s: %w", addr, link.Attrs().Name, err)
	}
	m.log.Info("gave up a LoadBalancer address", "address", addr, "reason", why)
	return nil
}

// Count counts the addresses that the node has.
func (m *VIPManager) Count() (count int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, v := range m.vips {
		if v.owned {
			count++
		}
	}
	return count
}
