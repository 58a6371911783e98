package replica

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/linux/conntrack"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
)

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// openFlows opens a TCP connection and a UDP flow from a pod in each family. The function that it returns has the server
// speak first on each, which only a replica with the binding can pass on, and then the pod.
func (r *rig) openFlows(pod int) (stillOpen func()) {
	r.t.Helper()
	r.connect(pod, r.plan.EgressIPs[pod].External)
	var checks []func()
	for family, server := range servers {
		var listener *net.TCPListener
		var datagrams *net.UDPConn
		r.must(namespaces.Do(r.outside.NS, func() (err error) {
			listener, err = net.ListenTCP("tcp", &net.TCPAddr{IP: server.AsSlice()})
			if err == nil {
				datagrams, err = net.ListenUDP("udp", &net.UDPAddr{IP: server.AsSlice()})
			}
			return err
		}))
		var stream, flow net.Conn
		from := pods[pod][family].AsSlice()
		r.must(namespaces.Do(r.vpc.NS, func() (err error) {
			stream, err = (&net.Dialer{LocalAddr: &net.TCPAddr{IP: from}, Timeout: time.Minute}).Dial("tcp", listener.Addr().String())
			if err == nil {
				flow, err = (&net.Dialer{LocalAddr: &net.UDPAddr{IP: from}}).Dial("udp", datagrams.LocalAddr().String())
			}
			return err
		}))
		accepted, err := listener.Accept()
		r.must(errors.Join(err, listener.Close()))
		r.t.Cleanup(func() { r.must(errors.Join(stream.Close(), flow.Close(), accepted.Close(), datagrams.Close())) })

		var seenAs netip.AddrPort
		podSends := func() error {
			_, err := flow.Write([]byte("x"))
			err = errors.Join(err, datagrams.SetReadDeadline(time.Now().Add(200*time.Millisecond)))
			_, source, readErr := datagrams.ReadFromUDPAddrPort(make([]byte, 1))
			if readErr == nil && seenAs.IsValid() && source != seenAs {
				r.t.Fatalf("a flow that was seen as %s is now seen as %s", seenAs, source)
			}
			if readErr == nil {
				seenAs = source
			}
			return errors.Join(err, readErr)
		}
		nstest.Eventually(r.t, podSends)
		checks = append(checks, func() {
			r.t.Helper()
			r.must(errors.Join(pass(accepted, stream, time.Minute), pass(stream, accepted, time.Minute)))
			word := fmt.Append(nil, time.Now().UnixNano()) // an earlier check's datagram may still be waiting
			nstest.Eventually(r.t, func() error {
				_, err := datagrams.WriteToUDPAddrPort(word, seenAs)
				err = errors.Join(err, flow.SetReadDeadline(time.Now().Add(200*time.Millisecond)))
				for got := make([]byte, len(word)); err == nil && !slices.Equal(got, word); {
					_, err = flow.Read(got)
				}
				return err
			})
			nstest.Eventually(r.t, podSends)
		})
	}
	return func() {
		r.t.Helper()
		for _, check := range checks {
			check()
		}
	}
}

func pass(from, to net.Conn, patience time.Duration) error {
	_, err := from.Write([]byte("x"))
	err = errors.Join(err, to.SetReadDeadline(time.Now().Add(patience)))
	_, readErr := to.Read(make([]byte, 1))
	return errors.Join(err, readErr)
}

// bindingsOf returns a node's open bindings.
func (r *rig) bindingsOf(node int) map[string]bool {
	found, owners := map[string]bool{}, ownersOf(r.plan)
	r.must(conntrack.Each(r.nodes[node].namespace.ns, func(e conntrack.Entry) {
		if _, _, ok := owners.Of(e); ok && e.Open() {
			found[fmt.Sprint(e.Protocol, e.Original, e.Reply)] = true
		}
	}))
	return found
}

// awaitCopies waits until two nodes have the same bindings, and returns how many.
func (r *rig) awaitCopies(a, b int) (count int) {
	r.t.Helper()
	nstest.Eventually(r.t, func() error {
		first, second := r.bindingsOf(a), r.bindingsOf(b)
		count = len(first)
		if !maps.Equal(first, second) {
			return fmt.Errorf("node%d has %d bindings and node%d has %d, which differ", a, len(first), b, len(second))
		}
		return nil
	})
	return count
}

// steer sends a pod's packets to an egress IP.
func (r *rig) steer(pod, egressIP int) {
	for _, hop := range r.plan.Inside.Hops.NextHops(egressIP) {
		r.vpc.IP("route replace default via %s table %d", hop, 10+pod)
	}
}

func TestSourcePortsThatWereRewrittenSurvive(t *testing.T) {
	r := newRig(t)
	r.steer(1, 0)
	r.connect(0, r.plan.EgressIPs[0].External)
	var conns []net.Conn
	for family, server := range servers {
		for _, pod := range pods {
			r.must(namespaces.Do(r.vpc.NS, func() error {
				dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: pod[family].AsSlice(), Port: 20000}, Timeout: time.Minute}
				conn, err := dialer.Dial("tcp", netip.AddrPortFrom(server, serverPort).String())
				conns = append(conns, conn)
				return err
			}))
			defer conns[len(conns)-1].Close()
		}
	}
	r.awaitCopies(0, 1)
	r.cutPower(0)
	// The pod that lost the race for the port goes first, and would now win it.
	for i, conn := range slices.Backward(conns) {
		r.must(seenAs(conn, r.plan.EgressIPs[0].External[i/len(pods)]))
	}
}

func TestConnectionsKeepTheirAddressWhenTheirBucketMoves(t *testing.T) {
	r := newRig(t)
	open := r.openFlows(1)
	r.awaitCopies(0, 1)
	r.replan(func(p *plan.Plan) { p.EgressIPs[1].Home, p.EgressIPs[1].Retiring = "", true })
	r.steer(1, 0)
	open()
	r.connect(1, r.plan.EgressIPs[0].External)
	nstest.Eventually(t, func() error {
		status := r.nodes[1].Status()
		if use := status.Usage[r.plan.EgressIPs[1].External[0]]; use.Open < 2 || use.Ports == 0 || use.Busiest.Addr() != servers[0] {
			return fmt.Errorf("the usage is %+v", use)
		}
		if len(status.Drained) > 0 {
			t.Fatal("an egress IP with open connections counts as drained")
		}
		return nil
	})
	r.cutPower(1)
	open()
}

func TestUnusedEgressIPIsDrained(t *testing.T) {
	r := newRig(t)
	r.replan(func(p *plan.Plan) { p.EgressIPs[1].Home, p.EgressIPs[1].Retiring = "", true })
	nstest.Eventually(t, func() error {
		if drained := r.nodes[1].Status().Drained; !slices.Equal(drained, []int{1}) {
			return fmt.Errorf("drained: %v", drained)
		}
		return nil
	})
}

func TestEndedConnectionsLeaveNoCopy(t *testing.T) {
	r := newRig(t)
	r.connect(0, r.plan.EgressIPs[0].External)
	before := r.awaitCopies(0, 1)
	for _, linger := range []int{-1, 0} { // with a FIN, and with a reset
		var conn net.Conn
		nstest.Eventually(t, func() (err error) {
			conn, err = dial(r.vpc, pods[0][0], servers[0])
			return err
		})
		r.must(seenAs(conn, r.plan.EgressIPs[0].External[0]))
		if r.awaitCopies(0, 1) <= before {
			t.Fatal("the connection has no binding")
		}
		r.must(errors.Join(conn.(*net.TCPConn).SetLinger(linger), conn.Close()))
		nstest.Eventually(t, func() error {
			if copies := r.bindingsOf(1); len(copies) > before {
				return fmt.Errorf("the standby has %v", copies)
			}
			return nil
		})
	}
}

func TestHalfClosedConnectionThatExpiresLeavesNoCopy(t *testing.T) {
	r := newRig(t)
	r.connect(0, r.plan.EgressIPs[0].External)
	r.must(namespaces.Sysctl(r.nodes[0].namespace.ns, map[string]string{
		"netfilter/nf_conntrack_tcp_timeout_fin_wait": "1", "netfilter/nf_conntrack_tcp_timeout_close_wait": "1",
	}))
	before := r.awaitCopies(0, 1)
	var listener net.Listener // it never accepts, so it sends no FIN
	r.must(namespaces.Do(r.outside.NS, func() (err error) {
		listener, err = net.Listen("tcp", netip.AddrPortFrom(servers[0], 0).String())
		return err
	}))
	defer listener.Close()
	var conn net.Conn
	r.must(namespaces.Do(r.vpc.NS, func() (err error) {
		conn, err = (&net.Dialer{LocalAddr: &net.TCPAddr{IP: pods[0][0].AsSlice()}, KeepAlive: -1}).Dial("tcp", listener.Addr().String())
		return err
	}))
	defer conn.Close()
	awaitCount := func(want int) {
		t.Helper()
		nstest.Eventually(t, func() error {
			if got := r.awaitCopies(0, 1); got != want {
				return fmt.Errorf("there are %d bindings, want %d", got, want)
			}
			return nil
		})
	}
	awaitCount(before + 1)
	r.must(conn.(*net.TCPConn).CloseWrite())
	awaitCount(before)
}

func TestFastestTimersKeepConnections(t *testing.T) {
	r := newRig(t)
	r.replan(func(p *plan.Plan) { p.Timers = plan.Timers{MinRXMillis: 20, MinTXMillis: 20, Multiplier: 3} })
	open := r.openFlows(0)
	r.awaitCopies(0, 1)
	r.cutPower(0)
	r.expectHeld(nil, []int{0, 1})
	open()
}

func TestKernelForwardsWithoutItsAgent(t *testing.T) {
	for name, end := range map[string]func(*rigNode) error{
		"restart": func(n *rigNode) error {
			defer func() { n.Replica = nil }()
			return n.Suspend()
		},
		"crash": func(n *rigNode) error {
			n.crash()
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			open, takeovers := r.openFlows(0), r.nodes[1].Status().Takeovers
			r.must(end(r.nodes[0]))
			awaitView := func(unattended bool) {
				nstest.Eventually(t, func() error {
					if view := r.nodes[1].Status().Peers["node0"]; view.Unattended != unattended || view.Internal == unattended {
						return fmt.Errorf("node1 sees node0 as %+v", view)
					}
					return nil
				})
			}
			awaitView(true)
			nstest.Eventually(t, func() error {
				if covered := r.nodes[1].Status().Covered; !slices.Equal(covered, []int{0}) {
					return fmt.Errorf("node1 covers %v", covered)
				}
				return nil
			})
			meanwhile := r.openFlows(0)
			r.expectOneAnswer(0, "node0")
			r.start(r.nodes[0])
			awaitView(false)
			if got := r.nodes[1].Status().Takeovers; got != takeovers {
				t.Errorf("node1 took over %d times", got-takeovers)
			}
			r.awaitCopies(0, 1)
			r.cutPower(0)
			open()
			meanwhile()
		})
	}
}

func TestAddressesExpireOnlyIfAPeerCouldTakeThem(t *testing.T) {
	r := newRig(t)
	expect := func(forever bool) {
		t.Helper()
		nstest.Eventually(t, func() error {
			shown := r.nodes[0].Shell("nsenter --net=" + r.nodes[0].config.Path + " ip -oneline address show dev outside scope global")
			if shown == "" || strings.Contains(shown, "valid_lft forever") != forever {
				return errors.New(shown)
			}
			return nil
		})
	}
	expect(false)
	r.cutPower(1)
	expect(true)
	r.boot(1)
	expect(false)
}
