package replica

import (
	"errors"
	"net"
	"net/netip"
	"testing"

	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/internal/linux/namespaces/nstest"
	"github.com/weftnet/weft/internal/linux/shaper/shapertest"
	"github.com/weftnet/weft/internal/network/bitrate"
)

func (r *rig) flow(kind string, family int, download bool) shapertest.Flow {
	return shapertest.Flow{
		Kind: kind, Client: r.vpc.NS, From: pods[0][family], Server: r.outside.NS, To: netip.AddrPortFrom(servers[family], 0), Download: download,
	}
}

func TestBandwidthIsCapped(t *testing.T) {
	r := newRig(t)
	r.vpc.IP("link set br0 mtu 1400")
	const ingress, egress = 6e6, 4e6
	r.replan(func(p *plan.Plan) { p.Bandwidth = bitrate.Caps{Ingress: ingress, Egress: egress} })
	for family := range servers {
		for _, kind := range []string{shapertest.TCP, shapertest.UDP} {
			r.flow(kind, family, false).ExpectHeld(t, egress)
			r.flow(kind, family, true).ExpectHeld(t, ingress)
		}
	}

	n := r.nodes[0]
	if queues := n.Queues(); queues["ingress"].Rate != ingress || queues["egress"].Rate != egress || queues["egress"].Sent == 0 {
		t.Errorf("the queues are %+v", queues)
	}
	n.Shell("nsenter --net=" + n.config.Path + " tc qdisc del dev outside root")
	r.replan(func(p *plan.Plan) { p.Bandwidth.Egress = egress })
	r.flow(shapertest.TCP, 0, false).ExpectHeld(t, egress)
	if queue := n.Queues()["ingress"]; queue.Rate != 0 {
		t.Errorf("a cap that the plan has lost is still there: %+v", queue)
	}
}

// At the lowest cap a full queue takes ten minutes to empty, so whatever gets through has not waited in it.
func TestFullQueuesSpareTheReplicasOwnFrames(t *testing.T) {
	r := newRig(t)
	for _, download := range []bool{false, true} {
		r.flow(shapertest.UDP, 0, download).Start(t, 2e6)
	}
	r.replan(func(p *plan.Plan) { p.Bandwidth = bitrate.Caps{Ingress: 1e3, Egress: 1e3} })
	n := r.nodes[0]
	nstest.Eventually(t, func() error {
		if queues := n.Queues(); queues["ingress"].Dropped == 0 || queues["egress"].Dropped == 0 {
			return errors.New("the queues are not full")
		}
		return nil
	})
	r.expectOneAnswer(0, "node0")

	// A new flow's datagram gets no further than the queue, but its binding is copied.
	before := r.awaitCopies(0, 1)
	nstest.Eventually(t, func() error {
		r.must(namespaces.Do(r.vpc.NS, func() error {
			conn, err := net.DialUDP("udp", &net.UDPAddr{IP: pods[0][1].AsSlice()}, &net.UDPAddr{IP: servers[1].AsSlice(), Port: serverPort})
			if err == nil {
				_, err = conn.Write([]byte("x"))
				conn.Close()
			}
			return err
		}))
		if len(r.bindingsOf(1)) <= before {
			return errors.New("no further binding has been copied")
		}
		return nil
	})

	// A new agent on the other node has heard nothing from before the queues filled.
	other := r.nodes[1]
	other.crash()
	r.start(other)
	nstest.Eventually(t, func() error {
		if peer := other.Status().Peers["node0"]; !peer.Internal || !peer.External {
			return errors.New("the capped replica's heartbeats do not arrive")
		}
		return nil
	})
}
