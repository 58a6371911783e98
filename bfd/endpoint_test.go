package bfd_test

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weftnet/weft/bfd"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/test/testenv/frrtest"
)

const ms = time.Millisecond

var (
	ip   = netip.MustParseAddr
	fast = bfd.Timers{MinTX: 100 * ms, MinRX: 100 * ms, Multiplier: 3}
	// patient is for tests that count downs, which an overloaded machine must not cause.
	patient = bfd.Timers{MinTX: 100 * ms, MinRX: 100 * ms, Multiplier: 100}

	direct = bfd.Path{Local: ip("192.0.2.1"), Peer: ip("192.0.2.2")}
)

// link joins near and far with addresses .1 and .2 of a network in each family.
func link(near, far *nstest.Host, name, net4, net6 string) {
	near.IP("link add %s type veth peer name %[1]s netns %s", name, far.Path)
	for i, host := range []*nstest.Host{near, far} {
		host.IP("address add %s%d/24 dev %s\naddress add %s%[2]d/64 dev %[3]s\naddress add fe80::%[2]d/64 dev %[3]s\nlink set %[3]s up", net4, i+1, name, net6)
	}
}

func neighbours(t *testing.T) (near, far *nstest.Host) {
	near, far = nstest.NewHost(t), nstest.NewHost(t)
	link(near, far, "eth0", "192.0.2.", "2001:db8::")
	return near, far
}

// routed returns hosts with a router between them: 192.0.2.1 and 198.51.100.2.
func routed(t *testing.T) (near, far *nstest.Host) {
	near, router := neighbours(t)
	far = nstest.NewHost(t)
	link(router, far, "eth1", "198.51.100.", "2001:db8:1::")
	near.IP("route add default via 192.0.2.2\nroute add default via 2001:db8::2")
	far.IP("route add default via 198.51.100.1\nroute add default via 2001:db8:1::1")
	if err := namespaces.Sysctl(router.NS, map[string]string{"ipv4/ip_forward": "1", "ipv6/conf/all/forwarding": "1"}); err != nil {
		t.Fatal(err)
	}
	return near, far
}

func endpointOn(t *testing.T, host *nstest.Host) *bfd.Endpoint {
	endpoint := bfd.NewEndpoint(bfd.Config{Listen: func(_ string, open func() (net.PacketConn, error)) (conn net.PacketConn, err error) {
		err = namespaces.Do(host.NS, func() error {
			conn, err = open()
			return err
		})
		return conn, err
	}})
	t.Cleanup(endpoint.Close)
	return endpoint
}

func open(t *testing.T, endpoint *bfd.Endpoint, config bfd.SessionConfig) *bfd.Session {
	t.Helper()
	session, err := endpoint.Open(config)
	if err != nil {
		t.Fatal(err)
	}
	return session
}

func await[T any](t *testing.T, what string, get func() T, ok func(T) bool) {
	t.Helper()
	nstest.Eventually(t, func() error {
		if got := get(); !ok(got) {
			return fmt.Errorf("never %s: %#v", what, got)
		}
		return nil
	})
}

func isUp(status bfd.Status) bool { return status.State == bfd.Up && status.RemoteState == bfd.Up }

func frrPeer(path bfd.Path, multiplier int) string {
	peer := fmt.Sprintf("peer %v local-address %v", path.Local, path.Peer)
	if path.Multihop {
		peer += " multihop"
	} else if path.Interface != "" {
		peer += " interface " + path.Interface
	}
	return fmt.Sprintf("bfd\n %s\n  receive-interval 100\n  transmit-interval 100\n  detect-multiplier %d\n", peer, multiplier)
}

func TestHoldsSessionsWithFRR(t *testing.T) {
	t.Parallel()
	for name, path := range map[string]bfd.Path{
		"IPv4":          direct,
		"IPv6":          {Local: ip("2001:db8::1"), Peer: ip("2001:db8::2")},
		"link-local":    {Local: ip("fe80::1"), Peer: ip("fe80::2"), Interface: "eth0"},
		"IPv4 multihop": {Local: ip("192.0.2.1"), Peer: ip("198.51.100.2"), Multihop: true},
		"IPv6 multihop": {Local: ip("2001:db8::1"), Peer: ip("2001:db8:1::2"), Multihop: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			build := neighbours
			if path.Multihop {
				build = routed
			}
			near, far := build(t)
			frr := frrtest.Start(t, far.NS, frrPeer(path, 3), "")
			theirs := func() frrtest.BFDPeer { return frr.BFD(path.Local) }
			var expiries atomic.Int32
			session := open(t, endpointOn(t, near), bfd.SessionConfig{Path: path, Timers: fast, OnChange: func(s bfd.Status) {
				if s.State == bfd.Down && s.Diagnostic == bfd.DetectionTimeExpired {
					expiries.Add(1)
				}
			}})
			await(t, "up at 100ms x 3", session.Status, func(s bfd.Status) bool {
				return isUp(s) && s.TXInterval == 100*ms && s.DetectionTime == 300*ms && s.Received > 10
			})
			await(t, "up for FRR", theirs, func(p frrtest.BFDPeer) bool { return p.Status == "up" && p.RemoteTX == 100 && p.RemoteMultiplier == 3 })

			frr.Signal("bfdd", syscall.SIGSTOP)
			await(t, "reported down", expiries.Load, func(n int32) bool { return n > 0 })
			frr.Signal("bfdd", syscall.SIGCONT)
			await(t, "up again", session.Status, isUp)

			session.Close()
			await(t, "told AdminDown", theirs, func(p frrtest.BFDPeer) bool {
				return p.Status == "down" && p.RemoteDiagnostic == "administratively down"
			})
		})
	}
}

func TestFRRSeesNeitherNewTimersNorAHandover(t *testing.T) {
	t.Parallel()
	near, far := neighbours(t)
	frr := frrtest.Start(t, far.NS, frrPeer(direct, patient.Multiplier), "")
	theirs := func() frrtest.BFDPeer { return frr.BFD(direct.Local) }
	old := endpointOn(t, near)
	session := open(t, old, bfd.SessionConfig{Path: direct, Timers: patient})
	await(t, "up", session.Status, isUp)

	slower := bfd.Timers{MinTX: 200 * ms, MinRX: 150 * ms, Multiplier: patient.Multiplier}
	if err := session.SetTimers(slower); err != nil {
		t.Fatal(err)
	}
	await(t, "agreed", session.Status, func(s bfd.Status) bool { return s.TXInterval == 200*ms })
	old.Detach(40 * time.Second)
	await(t, "asked to wait", theirs, func(p frrtest.BFDPeer) bool { return p.RemoteMultiplier == 201 && p.RemoteRX == 150 })

	session = open(t, endpointOn(t, near), bfd.SessionConfig{Path: direct, Timers: patient, Resume: true})
	await(t, "resumed", theirs, func(p frrtest.BFDPeer) bool { return p.RemoteMultiplier == patient.Multiplier && p.RemoteTX == 100 })
	await(t, "up", session.Status, isUp)
	if got := theirs(); got.Downs != 0 || got.Status != "up" {
		t.Errorf("FRR noticed: %+v", got)
	}

	session.SetAdminDown(true)
	await(t, "counted as a down", theirs, func(p frrtest.BFDPeer) bool { return p.Downs == 1 })
	session.SetAdminDown(false)
	await(t, "up again", session.Status, isUp)
}

// FRR has no authentication, so BIRD is the peer here.
func TestAuthenticatesWithBIRD(t *testing.T) {
	t.Parallel()
	for method, meticulous := range map[string]bool{"keyed sha1": false, "meticulous keyed sha1": true} {
		t.Run(method, func(t *testing.T) {
			t.Parallel()
			near, far := neighbours(t)
			bird := frrtest.New(t, far.NS)
			bird.Run("bird", "-f", "-s", bird.Dir+"/bird.ctl", "-c", bird.WriteFile("bird.conf", `
				router id 192.0.2.2;
				protocol device {}
				protocol bfd {
					interface "eth0" { interval 100 ms; authentication `+method+`; password "sesame" { id 7; }; };
					neighbor 192.0.2.1;
				}`))
			endpoint := endpointOn(t, near)
			wrong := open(t, endpoint, bfd.SessionConfig{Path: direct, Timers: fast, Auth: &bfd.Auth{KeyID: 7, Key: []byte("barley"), Meticulous: meticulous}})
			await(t, "refused", wrong.Status, func(s bfd.Status) bool { return s.Received == 0 && strings.Contains(s.Fault, "key") })
			wrong.Detach(0)

			right := open(t, endpoint, bfd.SessionConfig{Path: direct, Timers: fast, Auth: &bfd.Auth{KeyID: 7, Key: []byte("sesame"), Meticulous: meticulous}})
			await(t, "up", right.Status, func(s bfd.Status) bool { return isUp(s) && s.Received > 10 })
		})
	}
}

func TestPacketsThatCrossedARouterNeedALowerMinTTL(t *testing.T) {
	t.Parallel()
	for _, ends := range [][2]netip.Addr{{ip("192.0.2.1"), ip("198.51.100.2")}, {ip("2001:db8::1"), ip("2001:db8:1::2")}} {
		near, far := routed(t)
		endpoint, config := endpointOn(t, near), bfd.SessionConfig{Path: bfd.Path{Peer: ends[1]}, Timers: fast}
		strict := open(t, endpoint, config)
		open(t, endpointOn(t, far), bfd.SessionConfig{Path: bfd.Path{Peer: ends[0]}, Timers: fast, MinTTL: 254})
		await(t, "discarded", strict.Status, func(s bfd.Status) bool { return s.Received == 0 && strings.Contains(s.Fault, "TTL 254") })
		strict.Detach(0)

		config.MinTTL = 254
		await(t, "up", open(t, endpoint, config).Status, isUp)
	}
}

func TestSessionsToOnePeerAreToldApartByLocalAddress(t *testing.T) {
	t.Parallel()
	near, far := neighbours(t)
	ours, theirs := endpointOn(t, near), endpointOn(t, far)
	locals := []netip.Addr{ip("192.0.2.1"), ip("192.0.2.9")}
	for _, local := range locals {
		open(t, ours, bfd.SessionConfig{Path: bfd.Path{Local: local, Peer: direct.Peer}, Timers: patient})
		open(t, theirs, bfd.SessionConfig{Path: bfd.Path{Peer: local, Interface: "eth0"}, Timers: patient, Passive: true})
	}
	await(t, "half up", ours.Sessions, func(s []bfd.Status) bool { return isUp(s[0]) && strings.Contains(s[1].Fault, "cannot send") })
	near.IP("address add 192.0.2.9/24 dev eth0")
	await(t, "both up", ours.Sessions, func(s []bfd.Status) bool { return isUp(s[0]) && isUp(s[1]) && s[0].Downs == 0 })

	if _, err := ours.Open(bfd.SessionConfig{Path: direct, Timers: fast}); err == nil || !strings.Contains(err.Error(), "already open") {
		t.Errorf("a second session on one path gave %v", err)
	}
	if _, err := endpointOn(t, near).Open(bfd.SessionConfig{Path: direct, Timers: fast}); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("a second endpoint gave %v", err)
	}
	ours.Close()
	open(t, endpointOn(t, near), bfd.SessionConfig{Path: direct, Timers: fast})
}

func TestOpenRefusesBadSettings(t *testing.T) {
	endpoint := bfd.NewEndpoint(bfd.Config{Listen: func(string, func() (net.PacketConn, error)) (net.PacketConn, error) {
		return nil, errors.New("the settings were accepted")
	}})
	for want, config := range map[string]bfd.SessionConfig{
		"unicast address": {Timers: fast},
		"one family":      {Path: bfd.Path{Peer: direct.Peer, Local: ip("2001:db8::1")}, Timers: fast},
		"an interface":    {Path: bfd.Path{Peer: ip("fe80::1")}, Timers: fast},
		"1ms to 1h":       {Path: direct},
		"1 to 255":        {Path: direct, Timers: bfd.Timers{MinTX: ms, MinRX: ms, Multiplier: 256}},
		"1 to 20":         {Path: direct, Timers: fast, Auth: &bfd.Auth{Key: make([]byte, 21)}},
	} {
		if _, err := endpoint.Open(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
