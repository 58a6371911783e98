package replica

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/linux/namespaces"
	"github.com/weftnet/weft/test/bench"
)

// TestBenchCopying opens connections through a replica as fast as one thread can, by turns without a standby and with one.
// There is no Open vSwitch, whose own cost would hide the copying's.
func TestBenchCopying(t *testing.T) {
	bench.Select(t, "failover")
	r := newRig(t)
	r.replan(func(p *plan.Plan) { p.EgressIPs = p.EgressIPs[:1] })
	r.connect(0, r.plan.EgressIPs[0].External)
	var alone, copied, ratios []float64
	for range bench.Runs(t, 5) {
		r.cutPower(1)
		time.Sleep(7 * time.Second) // the holder gives up on its subscriber
		alone = append(alone, r.connectionsPerSecond())
		r.boot(1)
		r.awaitCopies(0, 1)
		before := r.nodes[0].Status().Copied
		copied = append(copied, r.connectionsPerSecond())
		ratios = append(ratios, copied[len(copied)-1]/alone[len(alone)-1])
		r.awaitCopies(0, 1)
		after := r.nodes[0].Status().Copied
		t.Logf("%.0f and %.0f a second, with %d records and %d overruns",
			alone[len(alone)-1], copied[len(copied)-1], after.Sent-before.Sent, after.Overruns-before.Overruns)
	}
	bench.Record(t, "egress_new_connections_uncopied", bench.Median(alone))
	bench.Record(t, "egress_new_connections_copied", bench.Median(copied))
	bench.Record(t, "egress_copying_ratio", bench.Median(ratios))
}

// connectionsPerSecond keeps each connection open while the next thousand are made, so that every one is put and then deleted.
func (r *rig) connectionsPerSecond() float64 {
	const count, open = 20_000, 1000
	var listener net.Listener
	r.must(namespaces.Do(r.outside.NS, func() (err error) {
		listener, err = net.Listen("tcp", netip.AddrPortFrom(servers[0], 0).String())
		return err
	}))
	defer listener.Close()
	var conns [open][]net.Conn
	end := func(ends []net.Conn) {
		for _, conn := range ends {
			conn.Close()
		}
	}
	start := time.Now()
	r.must(namespaces.Do(r.vpc.NS, func() error {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: pods[0][0].AsSlice()}, Timeout: time.Minute}
		for i := range count {
			end(conns[i%open])
			client, err := dialer.Dial("tcp", listener.Addr().String())
			if err != nil {
				return err
			}
			server, err := listener.Accept()
			if err != nil {
				return err
			}
			conns[i%open] = []net.Conn{server, client} // the server closes first, which frees the client's port
		}
		return nil
	}))
	elapsed := time.Since(start)
	for _, ends := range conns {
		end(ends)
	}
	return count / elapsed.Seconds()
}
