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

// Holder puts addresses on one node. They stay there when it is closed.
type Holder struct {
	ns         netns.NsHandle
	handle     *netlink.Handle
	ledgerPath string
	log        *slog.Logger
	listening  kube.Trigger

	mu      sync.Mutex
	host    survey
	claims  map[netip.Addr]*claim
	sockets map[int]*garp.Link // by interface index
}

// claim is an address and the interface that it belongs on.
type claim struct {
	Address
	contest
	link netlink.Link
}

func (c *claim) routed() bool { return c.link.Attrs().Index == loopbackIndex }

// NewHolder returns the Holder of the node whose namespace is ns. ledgerPath should not outlive a reboot.
func NewHolder(ns netns.NsHandle, ledgerPath string, log *slog.Logger) (*Holder, error) {
	handle, err := veth.Dial(ns)
	return &Holder{ns: ns, handle: handle, ledgerPath: ledgerPath, log: log, listening: kube.NewTrigger(), sockets: map[int]*garp.Link{}}, err
}

// Close releases the sockets. Run must have returned.
func (h *Holder) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.claims = nil
	h.closeUnusedSockets()
	h.handle.Close()
}

// Sync sets the addresses that the node may hold, and drops any other. It
// returns those that no link leads to, which the node now holds and a router must be told of.
func (h *Holder) Sync(want []Address) (routed []Address, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	recorded, err := Recorded(h.ledgerPath)
	if err != nil {
		return nil, err
	}
	host, err := takeSurvey(h.handle)
	if err != nil {
		return nil, err
	}
	h.host, h.claims = host, h.plan(host, want)
	h.closeUnusedSockets()
	if err := h.dropStrays(recorded); err != nil {
		h.claims = nil
		return nil, err
	}
	if err := h.prepare(recorded, want); err != nil {
		h.claims = nil // Nothing may be taken unguarded or unrecorded.
		return nil, err
	}
	var errs []error
	for _, a := range want {
		c := h.claims[a.Addr]
		if !c.routed() {
			errs = append(errs, h.listen(c.link))
		} else if err := h.hold(c); err != nil {
			errs = append(errs, err)
		} else if !a.Silent {
			routed = append(routed, a)
		}
	}
	return routed, errors.Join(errs...)
}

// plan carries over each running contest, and learns from the kernel what is held.
func (h *Holder) plan(host survey, want []Address) map[netip.Addr]*claim {
	claims := map[netip.Addr]*claim{}
	for _, a := range want {
		c := &claim{Address: a, link: host.linkFor(a.Addr)}
		if a.Silent {
			c.link = host.links[loopbackIndex]
		}
		if old := h.claims[a.Addr]; old != nil {
			c.contest = old.contest
		}
		c.rank, c.held = a.Rank, host.has(c.link, a.Addr)
		claims[a.Addr] = c
	}
	return claims
}

func (h *Holder) dropStrays(recorded []netip.Addr) error {
	for _, own := range h.host.addresses {
		prefix, link := ipnet.Prefix(own.IPNet), h.host.links[own.LinkIndex]
		c := h.claims[prefix.Addr()]
		if link == nil || !prefix.IsSingleIP() || !slices.Contains(recorded, prefix.Addr()) || c != nil && c.link == link {
			continue
		}
		if err := h.drop(link, prefix.Addr(), "no longer this node's to hold"); err != nil {
			return err
		}
	}
	return nil
}

// prepare guards and records the addresses before any of them is taken.
func (h *Holder) prepare(recorded []netip.Addr, want []Address) error {
	if addresses := slices.SortedFunc(maps.Keys(h.claims), netip.Addr.Compare); !slices.Equal(addresses, recorded) {
		if err := writeLedger(h.ledgerPath, addresses); err != nil {
			return err
		}
	}
	return errors.Join(guardChain.Sync(h.ns, guardRules(want)), keepSilent(h.ns, want))
}

func (h *Holder) listen(link netlink.Link) error {
	index := link.Attrs().Index
	if h.sockets[index] != nil {
		return nil
	}
	socket, err := garp.Open(h.ns, link.Attrs().Name)
	if err != nil {
		return err
	}
	h.sockets[index] = socket
	h.listening.Fire()
	socket.Listen(func(answer garp.Answer) { h.heard(index, answer) })
	return nil
}

func (h *Holder) closeUnusedSockets() {
	used := map[int]bool{}
	for _, c := range h.claims {
		used[c.link.Attrs().Index] = true
	}
	for index, socket := range h.sockets {
		if !used[index] {
			socket.Close()
			delete(h.sockets, index)
		}
	}
}

// Run contests the addresses on the node's links until ctx ends.
func (h *Holder) Run(ctx context.Context) error {
	for {
		var next <-chan time.Time
		if h.tick() {
			next = time.After(retryInterval / 2)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-next:
		case <-h.listening:
		}
	}
}

// tick reports whether there is any contest.
func (h *Holder) tick() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	for index, socket := range h.sockets {
		link, err := h.handle.LinkByIndex(index)
		connected := err == nil && link.Attrs().Flags&net.FlagRunning != 0
		for _, c := range h.claims {
			if c.link.Attrs().Index != index {
				continue
			}
			if connected {
				h.play(c, c.tick(time.Now()), socket, "")
			} else {
				// Silence on a dead link means nothing, and another node takes over meanwhile.
				h.play(c, c.heard(time.Now(), false), socket, "the link is down")
			}
		}
	}
	return len(h.sockets) > 0
}

func (h *Holder) heard(index int, answer garp.Answer) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if c := h.claims[answer.Addr]; c != nil && c.link.Attrs().Index == index && !h.host.isOwnMAC(answer.MAC) {
		prevails := bytes.Compare(c.link.Attrs().HardwareAddr, answer.MAC) < 0
		h.play(c, c.heard(time.Now(), prevails), h.sockets[index], answer.MAC.String()+" has it too")
	}
}

func (h *Holder) play(c *claim, m move, socket *garp.Link, whyYield string) {
	var err error
	switch m {
	case wait:
	case ask:
		err = socket.Query(c.Addr)
		if err != nil {
			c.unanswered = 0
		}
	case take:
		err = h.hold(c)
	case proclaim:
		err = socket.Claim(c.link.Attrs().HardwareAddr, nil, c.Addr)
	case yield:
		err = h.drop(c.link, c.Addr, whyYield)
		c.held = false // Sync finds out if that failed.
	}
	if err != nil {
		h.log.Warn("cannot look after a LoadBalancer address", "address", c.Addr, "error", err)
	}
}

func (h *Holder) hold(c *claim) error {
	if c.held {
		return nil
	}
	if err := h.handle.AddrReplace(c.link, serviceAddress(c.Addr)); err != nil {
		return fmt.Errorf("add %s to %s: %w", c.Addr, c.link.Attrs().Name, err)
	}
	c.held = true
	h.log.Info("holding a LoadBalancer address", "address", c.Addr, "service", c.Service, "interface", c.link.Attrs().Name)
	return nil
}

func (h *Holder) drop(link netlink.Link, addr netip.Addr, why string) error {
	if err := h.handle.AddrDel(link, serviceAddress(addr)); err != nil {
		return fmt.Errorf("remove %s from %s: %w", addr, link.Attrs().Name, err)
	}
	h.log.Info("gave up a LoadBalancer address", "address", addr, "reason", why)
	return nil
}

// Held counts the addresses that the node has.
func (h *Holder) Held() (count int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, c := range h.claims {
		if c.held {
			count++
		}
	}
	return count
}
