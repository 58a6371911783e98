package bgp

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	api "github.com/osrg/gobgp/v3/api"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/bfd"
	"github.com/weftnet/weft/bgp/bgpconf"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/test/testenv/frrtest"
)

var (
	ip     = netip.MustParseAddr
	prefix = netip.MustParsePrefix

	routerV4, routerV6 = ip("192.0.2.2"), ip("2001:db8::2")
	// The hold time outlasts every wait, so it can explain no withdrawal.
	plain      = bgpconf.Settings{LocalASN: 4200000001, PeerASN: 65000, HoldTime: time.Hour, KeepaliveTime: time.Minute, ConnectTime: time.Second}
	patientBFD = bfd.Timers{MinTX: 100 * time.Millisecond, MinRX: 100 * time.Millisecond, Multiplier: 100}

	subnets = []Route{{Prefix: prefix("10.16.0.0/16")}, {Prefix: prefix("fd00:16::/64")}}
	viaNode = []string{"10.16.0.0/16 via 192.0.2.1", "fd00:16::/64 via 2001:db8::1"}
)

// fixture is a node, which is this process, on a link with FRR.
type fixture struct {
	*testing.T
	frr *frrtest.Router
}

// withRouter runs test in a process with a network namespace of its own,
// because GoBGP dials from whichever the process has.
func withRouter(t *testing.T, remoteAS string, test func(r fixture), routerConfig ...string) {
	const isolated = "WEFT_TEST_ISOLATED"
	if os.Getenv(isolated) == "" {
		if os.Geteuid() != 0 {
			t.Skip("needs root")
		}
		t.Parallel()
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.timeout=5m", "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), isolated+"=1")
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
		if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS") {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	r, far := fixture{T: t}, nstest.NewHost(t)
	r.ip("link add eth0 type veth peer name eth0 netns "+far.Path, "link set eth0 up",
		"address add 192.0.2.1/24 dev eth0", "address add 2001:db8::1/64 dev eth0 nodad")
	far.IP("address add 192.0.2.2/24 dev eth0\naddress add 2001:db8::2/64 dev eth0\nlink set eth0 up")
	r.frr = frrtest.Start(t, far.NS, "bfd\n profile quick\n  receive-interval 100\n  transmit-interval 100\n  detect-multiplier 60", `
router bgp 65000
 bgp router-id 192.0.2.2
 no bgp ebgp-requires-policy
 no bgp network import-check
 neighbor nodes peer-group
 neighbor nodes remote-as `+remoteAS+`
 neighbor nodes passive
 neighbor nodes timers 60 3600
 neighbor 192.0.2.1 peer-group nodes
 neighbor 192.0.2.7 peer-group nodes
 neighbor 2001:db8::1 peer-group nodes
 `+strings.Join(routerConfig, "\n ")+`
 address-family ipv6 unicast
  neighbor nodes activate`)
	test(r)
}

func (r fixture) ip(commands ...string) {
	r.Helper()
	for _, command := range commands {
		if out, err := exec.Command("ip", strings.Fields(command)...).CombinedOutput(); err != nil {
			r.Fatalf("ip %s: %v: %s", command, err, out)
		}
	}
}

// agent drives a Speaker as the real agent does.
type agent struct {
	*Speaker
	t    *testing.T
	want atomic.Pointer[map[netip.Addr]Peering]
	stop func()
	// last is true if no successor waits when it stops.
	last bool
}

func (r fixture) startAgent(neighbour netip.Addr, peering Peering) *agent {
	wake, endpoint := kube.NewTrigger(), bfd.NewEndpoint(bfd.Config{})
	a := &agent{t: r.T, Speaker: NewSpeaker(slog.New(slog.NewTextHandler(os.Stderr, nil)), endpoint, wake.Fire)}
	a.set(neighbour, peering)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ctx.Err() == nil {
			_ = a.Apply(context.Background(), *a.want.Load()) // The tests look at the outcome.
			select {
			case <-wake:
			case <-time.After(100 * time.Millisecond):
			}
		}
	}()
	a.stop = func() {
		cancel()
		<-done
		endpoint.Detach(25 * time.Second)
		a.Detach(context.Background(), !a.last)
	}
	r.Cleanup(a.stop)
	return a
}

// startGuarded brings up BGP, and only then BFD. FRR replaces a neighbour's BFD session when BGP is first
// established, which resets BGP once if that session was already up.
func (r fixture) startGuarded(settings bgpconf.Settings) *agent {
	unguarded := settings
	unguarded.BFD = bfd.Timers{}
	a := r.startAgent(routerV4, Peering{Settings: unguarded, Routes: subnets})
	r.frr.AwaitRoutes(viaNode...)
	r.awaitBFD("down")
	a.set(routerV4, Peering{Settings: settings, Routes: subnets})
	a.await("guarded", guarded)
	r.awaitBFD("up")
	return a
}

func (r fixture) awaitBFD(status string) {
	r.Helper()
	nstest.Eventually(r.T, func() error {
		if session := r.frr.BFD(ip("192.0.2.1")); session.Interface == "" || session.Status != status {
			return fmt.Errorf("the router's BFD session is %+v, want it %s on the link", session, status)
		}
		return nil
	})
}

func (a *agent) set(neighbour netip.Addr, peering Peering) {
	a.want.Store(&map[netip.Addr]Peering{neighbour: peering})
}

func (a *agent) await(what string, ok func(agentapi.BGPSession) bool) (session agentapi.BGPSession) {
	a.t.Helper()
	nstest.Eventually(a.t, func() error {
		sessions := a.Sessions()
		if len(sessions) != 1 || !ok(sessions[0]) {
			return fmt.Errorf("never %s: %+v", what, sessions)
		}
		session = sessions[0]
		return nil
	})
	return session
}

func (a *agent) awaitFault(words string) {
	a.t.Helper()
	a.await("down with "+words, func(s agentapi.BGPSession) bool {
		return s.State != stateEstablished && strings.Contains(s.Fault, words)
	})
}

// received fails until the neighbour has sent a route.
func (a *agent) received() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	var count uint64
	if session := a.sessions[routerV4]; session != nil && established(session.report()) {
		_ = session.server.bgp.ListPeer(context.Background(), &api.ListPeerRequest{}, func(peer *api.Peer) {
			count = peer.GetAfiSafis()[0].GetState().GetReceived()
		})
	}
	if count == 0 {
		return errors.New("the neighbour sent no route")
	}
	return nil
}

func established(s agentapi.BGPSession) bool { return s.State == stateEstablished && s.Fault == "" }
func guarded(s agentapi.BGPSession) bool     { return established(s) && s.BFD == "Up" }

func TestAnnouncesWholeSets(t *testing.T) {
	withRouter(t, "external", func(r fixture) {
		for _, neighbour := range []netip.Addr{routerV4, routerV6} {
			a := r.startAgent(neighbour, Peering{Settings: plain, Routes: subnets})
			r.frr.AwaitRoutes(viaNode...)
			before := a.await("established", established)

			a.set(neighbour, Peering{Settings: plain, Routes: []Route{
				{Prefix: prefix("10.16.0.9/16"), NextHop: ip("192.0.2.50")},
				{Prefix: prefix("10.16.0.0/16"), NextHop: ip("192.0.2.51")},
				{Prefix: prefix("203.0.113.1/32"), NextHop: ip("2001:db8::9")},
				{Prefix: prefix("203.0.113.2/32")},
			}})
			r.frr.AwaitRoutes("10.16.0.0/16 via 192.0.2.50", "203.0.113.2/32 via 192.0.2.1")
			if after := a.await("established", established); after.Since != before.Since || len(after.Routes) != 2 {
				t.Errorf("changing routes gave %+v", after)
			}

			a.want.Store(&map[netip.Addr]Peering{})
			r.frr.AwaitRoutes()
			a.stop()
		}
	})
}

func TestNeighboursRouteDoesNotDisplaceOurs(t *testing.T) {
	withRouter(t, "internal", func(r fixture) {
		internal := plain
		internal.LocalASN = internal.PeerASN
		a := r.startAgent(routerV4, Peering{Settings: internal})
		nstest.Eventually(t, a.received)
		a.set(routerV4, Peering{Settings: internal, Routes: subnets[:1]})
		r.frr.AwaitRoutes("10.16.0.0/16 via 0.0.0.0", viaNode[0])
	}, "bgp default local-preference 500", "network 10.16.0.0/16")
}

func TestSaysWhyASessionIsDownAndRecovers(t *testing.T) {
	withRouter(t, "external", func(r fixture) {
		right := plain
		right.Password = "sesame"
		wrongPassword, wrongASN := right, right
		wrongPassword.Password, wrongASN.PeerASN = "barley", 65099

		a := r.startAgent(ip("198.51.100.1"), Peering{Settings: right, Routes: subnets})
		a.awaitFault("no route")
		a.set(routerV4, Peering{Settings: wrongPassword, Routes: subnets})
		a.awaitFault("the password")
		a.set(routerV4, Peering{Settings: wrongASN, Routes: subnets})
		a.awaitFault("compare localASN and peerASN")
		r.frr.AwaitRoutes()
		a.set(routerV4, Peering{Settings: right, Routes: subnets})
		r.frr.AwaitRoutes(viaNode...)
	}, "neighbor nodes password sesame")
}

func TestNextHopFollowsTheUplinksAddress(t *testing.T) {
	withRouter(t, "external", func(r fixture) {
		r.ip("address flush dev eth0 scope global")
		a := r.startAgent(routerV4, Peering{Settings: plain, Routes: subnets})
		a.awaitFault("no route")
		r.ip("address add 192.0.2.1/24 dev eth0")
		r.frr.AwaitRoutes(viaNode[0])
		r.ip("address add 2001:db8::1/64 dev eth0 nodad")
		r.frr.AwaitRoutes(viaNode...)

		r.ip("address add 2001:db8::7/64 dev eth0 nodad", "address delete 2001:db8::1/64 dev eth0")
		r.frr.AwaitRoutes(viaNode[0], "fd00:16::/64 via 2001:db8::7")
		r.ip("address delete 192.0.2.1/24 dev eth0", "address add 192.0.2.7/24 dev eth0")
		nstest.Eventually(t, func() error {
			if routes := r.frr.Routes(); !slices.Contains(routes, "10.16.0.0/16 via 192.0.2.7") {
				return fmt.Errorf("the router has %q", routes)
			}
			return nil
		})
	})
}

func TestRoutesOutliveAGracefulRestart(t *testing.T) {
	withRouter(t, "external", func(r fixture) {
		graceful := plain
		graceful.GracefulRestart, graceful.BFD = true, patientBFD
		r.startGuarded(graceful).stop()
		r.frr.AwaitRoutes(viaNode[0]+" stale", viaNode[1]+" stale")

		successor := r.startAgent(routerV4, Peering{Settings: graceful, Routes: subnets[:1]})
		nstest.Eventually(t, func() error {
			routes := r.frr.Routes()
			if len(routes) == 0 || !strings.HasPrefix(routes[0], viaNode[0]) {
				t.Fatalf("the route was lost: %q", routes)
			}
			if !slices.Equal(routes, viaNode[:1]) {
				return fmt.Errorf("the router has %q", routes)
			}
			return nil
		})
		successor.await("guarded", guarded)
		if session := r.frr.BFD(ip("192.0.2.1")); session.Status != "up" || session.Downs != 0 {
			t.Errorf("BFD noticed the restart: %+v", session)
		}

		successor.want.Store(&map[netip.Addr]Peering{})
		r.frr.AwaitRoutes()
	}, "bgp graceful-restart", "neighbor nodes bfd profile quick")
}

// The router has FRR's defaults too.
func TestByDefaultRoutesOutliveAHandoverAndNothingElse(t *testing.T) {
	withRouter(t, "external", func(r fixture) {
		conf, problems := bgpconf.Parse(&kubeovnv1.BgpConf{Spec: kubeovnv1.BgpConfSpec{
			LocalASN: plain.LocalASN, PeerASN: plain.PeerASN, Neighbours: []string{routerV4.String()},
		}})
		if len(problems) > 0 {
			t.Fatal(problems)
		}
		peering := Peering{Settings: conf.Settings, Routes: subnets}
		old := r.startAgent(routerV4, peering)
		r.frr.AwaitRoutes(viaNode...)
		old.stop()
		r.frr.AwaitRoutes(viaNode[0]+" stale", viaNode[1]+" stale")

		successor := r.startAgent(routerV4, peering)
		r.frr.AwaitRoutes(viaNode...)
		successor.last = true
		successor.stop()
		nstest.Eventually(t, func() error {
			routes := r.frr.Routes()
			if slices.ContainsFunc(routes, func(route string) bool { return strings.HasSuffix(route, "stale") }) {
				t.Fatalf("the router waits for an agent that has no successor: %q", routes)
			}
			if len(routes) > 0 {
				return fmt.Errorf("the router has %q", routes)
			}
			return nil
		})

		peering.HoldTime, peering.KeepaliveTime = 3*time.Second, time.Second
		r.startAgent(routerV4, peering)
		r.frr.AwaitRoutes(viaNode...)
		r.ip("route add blackhole " + routerV4.String()) // The node falls silent.
		r.frr.AwaitRoutes()
	})
}

func TestBFDEndsTheSessionOfASilentNeighbour(t *testing.T) {
	withRouter(t, "external", func(r fixture) {
		settings := plain
		settings.BFD = patientBFD
		a := r.startGuarded(settings)

		for _, daemon := range []string{"bgpd", "bfdd"} {
			r.frr.Signal(daemon, syscall.SIGSTOP)
		}
		a.await("down", func(s agentapi.BGPSession) bool { return s.State != stateEstablished && s.BFD == "Down" })
		for _, daemon := range []string{"bgpd", "bfdd"} {
			r.frr.Signal(daemon, syscall.SIGCONT)
		}
		a.await("guarded again", guarded)
		r.frr.AwaitRoutes(viaNode...)
	}, "neighbor nodes bfd profile quick")
}
