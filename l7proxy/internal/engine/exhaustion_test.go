package engine

import (
	"context"
	"net"
	"net/netip"
	"os"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/health"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// failingDials is a health check whose endpoint cannot be dialled, and which shows its verdict.
type failingDials struct {
	health.Check
	verdict table.Health
	errno   syscall.Errno
	dials   atomic.Int64
}

func (f *failingDials) Watch(lease *state.Lease, key string, targets []table.Target) table.Health {
	f.verdict = f.Check.Watch(lease, key, targets)
	return f.verdict
}

func (f *failingDials) serve(t *testing.T) *harness {
	r := newHarness(t, Config{Dial: func(context.Context, string, string, netip.AddrPort) (net.Conn, error) {
		f.dials.Add(1)
		return nil, &net.OpError{Op: "dial", Err: os.NewSyscallError("socket", f.errno)}
	}})
	return r.route(tuned(newOrigin(t, says("ok")).backend(), table.Traffic{Health: f}))
}

// ejectedBy says whether a failure to dial counts against the endpoint.
var ejectedBy = map[syscall.Errno]bool{
	syscall.EMFILE: false, syscall.ENFILE: false, syscall.ENOBUFS: false, syscall.ECONNREFUSED: true, syscall.EADDRNOTAVAIL: true,
}

func TestRequestsThatFindNoDescriptorEjectNoEndpoint(t *testing.T) {
	t.Parallel()
	for errno, ejected := range ejectedBy {
		f := &failingDials{errno: errno}
		f.Passive = &health.Passive{Interval: time.Hour, BaseEjection: time.Hour, Consecutive5xx: 1, MaxEjectionPercent: 100}
		r := f.serve(t)
		for range 3 {
			<-r.client().start("/") // its own connection may be shed to free a descriptor
		}
		between(t, "dials", int(f.dials.Load()), 1, 3)
		equal(t, "ejected after "+errno.Error(), !f.verdict.Healthy(0), ejected)
	}
}

func TestProbesThatFindNoDescriptorEjectNoEndpoint(t *testing.T) {
	t.Parallel()
	for errno, ejected := range ejectedBy {
		f := &failingDials{errno: errno}
		f.Active = &health.Active{Kind: health.TCP, Interval: 5 * time.Millisecond, Timeout: patience, UnhealthyThreshold: 1}
		f.serve(t)
		eventually(t, "some probes", func() bool { return f.dials.Load() > 3 })
		equal(t, "ejected after "+errno.Error(), !f.verdict.Healthy(0), ejected)
	}
}

func TestOnlyTheProxysOwnShortageShedsClients(t *testing.T) {
	t.Parallel()
	for errno, endpointsFault := range ejectedBy {
		r := (&failingDials{errno: errno}).serve(t)
		<-r.client().start("/")
		equal(t, "shed after "+errno.Error(), r.shed(""), !endpointsFault)
	}
}
