package bgp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"go4.org/netipx"

	"github.com/weftnet/weft/bfd"
	"github.com/weftnet/weft/bgp/bgpconf"
	"github.com/weftnet/weft/internal/agentapi"
)

// session is the state kept for one neighbour.
type session struct {
	speaker   *Speaker
	neighbour netip.Addr
	log       *slog.Logger

	settings  bgpconf.Settings
	uplink    uplink
	server    *server // nil until there is a route to the neighbour
	announced map[netip.Prefix]Route
	fault     error // why there is no server
	created   time.Time

	bfdSession *bfd.Session
	pathFailed atomic.Bool // set when the BFD session goes down
}

func newSession(speaker *Speaker, neighbour netip.Addr) *session {
	return &session{speaker: speaker, neighbour: neighbour, log: speaker.log.With("neighbour", neighbour), created: time.Now()}
}

func (s *session) apply(ctx context.Context, want Peering) error {
	link, linkErr := findUplink(s.neighbour, s.uplink)
	if linkErr != nil {
		// The route may be gone only for a moment, and the session may outlast that.
		link = s.uplink
	}
	// BFD's timers can change under a running session.
	running := s.settings
	running.BFD = want.BFD
	failed := s.pathFailed.Swap(false)
	switch {
	case failed:
		s.log.Warn("BFD has lost the BGP neighbour; resetting the session")
		s.disconnect(ctx, false)
	case link.local != s.uplink.local:
		s.disconnect(ctx, false)
	case running != want.Settings:
		s.disconnect(ctx, running.GracefulRestart && want.GracefulRestart && samePeering(running, want.Settings))
	}
	s.settings = want.Settings
	s.uplink = link
	if !link.local.IsValid() {
		s.fault = linkErr
		return linkErr
	}
	bfdErr := s.applyBFD()
	if s.server == nil {
		return errors.Join(linkErr, bfdErr, s.connect(ctx, want.Routes))
	}
	return errors.Join(linkErr, bfdErr, s.announce(ctx, want.Routes))
}

// samePeering reports whether one session can serve both settings.
func samePeering(a, b bgpconf.Settings) bool {
	return a.LocalASN == b.LocalASN && a.PeerASN == b.PeerASN && a.Password == b.Password
}

// connect adds the routes before the neighbour, so that the End-of-RIB marker,
// which makes it drop what is left of an earlier agent's, follows them all.
func (s *session) connect(ctx context.Context, routes []Route) error {
	s.server = s.speaker.servers.take(s.log)
	s.announced = make(map[netip.Prefix]Route)
	var routeErr error
	s.fault = s.server.start(ctx, s.settings.LocalASN, cmp.Or(s.settings.RouterID, s.uplink.routerID()))
	if s.fault == nil {
		routeErr = s.announce(ctx, routes)
		s.fault = s.server.addNeighbour(ctx, s.uplink.local, s.neighbour, s.settings)
	}
	if s.fault != nil {
		s.disconnect(ctx, false)
	}
	return errors.Join(s.fault, routeErr)
}

// disconnect ends the BGP session. With keepRoutes it sends no NOTIFICATION, so that graceful restart applies.
func (s *session) disconnect(ctx context.Context, keepRoutes bool) {
	if s.server == nil {
		return
	}
	s.log.Info("closing the BGP session", "routesKept", keepRoutes)
	if keepRoutes {
		if err := cutConnection(s.uplink.local, netip.AddrPortFrom(s.neighbour, bgpPort)); err != nil {
			s.log.Warn("cannot end the BGP session gracefully", "error", err)
		}
	}
	s.speaker.servers.release(ctx, s.server)
	s.server, s.announced = nil, nil
}

func (s *session) close(ctx context.Context) {
	s.disconnect(ctx, false)
	if s.bfdSession != nil {
		s.bfdSession.Close()
	}
}

// announce adds before it withdraws, so that traffic always has a route.
func (s *session) announce(ctx context.Context, routes []Route) error {
	var firstErr error
	wanted := make(map[netip.Prefix]bool, len(routes))
	for _, route := range routes {
		route.Prefix = route.Prefix.Masked()
		if wanted[route.Prefix] {
			continue
		}
		// A link with one family only cannot carry the other, so that is no fault.
		route.NextHop = cmp.Or(route.NextHop, s.uplink.addressLike(route.Prefix.Addr()))
		if !route.NextHop.IsValid() {
			continue
		}
		wanted[route.Prefix] = true
		if s.announced[route.Prefix].NextHop != route.NextHop {
			if err := s.server.announce(ctx, route); err != nil {
				firstErr = cmp.Or(firstErr, fmt.Errorf("announce %v: %w", route.Prefix, err))
				continue
			}
		}
		s.announced[route.Prefix] = route
	}
	for prefix, route := range s.announced {
		if wanted[prefix] {
			continue
		}
		if err := s.server.withdraw(ctx, route); err != nil {
			firstErr = cmp.Or(firstErr, fmt.Errorf("withdraw %v: %w", prefix, err))
		} else {
			delete(s.announced, prefix)
		}
	}
	return firstErr
}

func (s *session) applyBFD() (err error) {
	// Routers choose multihop BFD by these same two tests, and the ends must agree.
	external := s.settings.LocalASN != s.settings.PeerASN
	path := bfd.Path{Peer: s.neighbour, Local: s.uplink.local, Multihop: s.settings.Multihop && external || !s.uplink.onLink}
	enabled := s.settings.BFD != bfd.Timers{}
	switch {
	case s.bfdSession == nil:
	case !enabled:
		s.bfdSession.Close()
	case s.bfdSession.Status().Path != path:
		s.bfdSession.Detach(0) // The neighbour should see the old path fail.
	default:
		return s.bfdSession.SetTimers(s.settings.BFD)
	}
	s.bfdSession = nil
	if !enabled {
		return nil
	}
	var wasUp bool
	onChange := func(status bfd.Status) {
		// A neighbour that switches BFD off has not failed (RFC 5882, section 3.2).
		if wasUp && status.RemoteState != bfd.AdminDown {
			s.pathFailed.Store(true)
			s.speaker.wake()
		}
		wasUp = status.State == bfd.Up
	}
	s.bfdSession, err = s.speaker.bfd.Open(bfd.SessionConfig{Path: path, Timers: s.settings.BFD, Resume: true, OnChange: onChange})
	return err
}

func (s *session) report() agentapi.BGPSession {
	report := agentapi.BGPSession{
		Neighbour: s.neighbour, Local: s.uplink.local, LocalASN: s.settings.LocalASN, PeerASN: s.settings.PeerASN,
		State: stateIdle, Since: s.created, Routes: []agentapi.BGPRoute{},
	}
	if s.bfdSession != nil {
		report.BFD = s.bfdSession.Status().State.String()
	}
	if s.server != nil {
		s.server.describe(&report)
	} else if s.fault != nil {
		report.Fault = s.fault.Error()
	}
	for _, prefix := range slices.SortedFunc(maps.Keys(s.announced), netipx.ComparePrefix) {
		route := s.announced[prefix]
		report.Routes = append(report.Routes, agentapi.BGPRoute{Prefix: prefix, NextHop: route.NextHop, Owner: route.Owner})
	}
	return report
}
