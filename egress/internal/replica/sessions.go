package replica

import (
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/bfd"
	"github.com/weftnet/weft/egress/internal/failover"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/namespaces"
)

// sessions keeps the BFD sessions of one namespace.
type sessions struct {
	endpoint *bfd.Endpoint
	changed  func(bfd.Status)
	open     map[bfd.Path]*bfd.Session
}

func newSessions(ns netns.NsHandle, changed func(bfd.Status)) *sessions {
	listen := func(_ string, open func() (net.PacketConn, error)) (conn net.PacketConn, err error) {
		err = namespaces.Do(ns, func() (err error) {
			conn, err = open()
			return err
		})
		return conn, err
	}
	return &sessions{endpoint: bfd.NewEndpoint(bfd.Config{Listen: listen}), changed: changed, open: map[bfd.Path]*bfd.Session{}}
}

// set opens the wanted sessions and ends the rest. With moved, a single-hop session is taken to continue
// from another node, so it ends without telling the peer.
func (s *sessions) set(want []plan.Session, moved bool) error {
	var errs []error
	wanted := map[bfd.Path]bool{}
	for _, w := range want {
		path := bfd.Path{Local: w.Local, Peer: w.Peer, Multihop: !w.OnLink}
		timers := bfd.Timers{
			MinTX:      time.Duration(w.Timers.MinTXMillis) * time.Millisecond,
			MinRX:      time.Duration(w.Timers.MinRXMillis) * time.Millisecond,
			Multiplier: w.Timers.Multiplier,
		}
		wanted[path] = true
		if s.open[path] != nil {
			errs = append(errs, s.open[path].SetTimers(timers))
			continue
		}
		session, err := s.endpoint.Open(bfd.SessionConfig{Path: path, Timers: timers, Resume: true, OnChange: s.changed})
		errs = append(errs, err)
		if err == nil {
			s.open[path] = session
		}
	}
	for path, session := range s.open {
		if wanted[path] {
			continue
		}
		delete(s.open, path)
		if moved && !path.Multihop {
			session.Detach(0)
		} else {
			session.Close()
		}
	}
	return errors.Join(errs...)
}

// wantedSessions lists a replica's BFD sessions: with the Vpc's bfdPort for each egress IP whose home node this is,
// and with the external gateway for each egress IP that it holds.
func wantedSessions(p *plan.Plan, node string, held failover.EgressIPSet) (list []plan.Session) {
	add := func(own, peers []netip.Addr, onLink bool) {
		for _, peer := range peers {
			if local := ipnet.FirstOfFamily(own, peer); local.IsValid() {
				list = append(list, plan.Session{Local: local, Peer: peer, Timers: p.Timers, OnLink: onLink})
			}
		}
	}
	for _, egressIP := range p.EgressIPs {
		if egressIP.Home == node {
			add(egressIP.Internal, p.Inside.BFDPort, false)
		}
		if p.Outside.BFD && held.Has(egressIP.Index) {
			add(egressIP.External, p.Outside.Gateways, true)
		}
	}
	return list
}

// lostGateway reports whether a session with the external gateway has failed after working.
func lostGateway(s bfd.Status) bool {
	return !s.Multihop && s.State == bfd.Down && s.Downs > 0 && s.RemoteState != bfd.AdminDown
}
