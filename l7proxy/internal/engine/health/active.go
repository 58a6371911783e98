package health

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// Kind is the protocol of a probe.
type Kind string

// The kinds of probe.
const (
	HTTP Kind = "HTTP"
	TCP  Kind = "TCP"
	GRPC Kind = "GRPC"
)

// Active says how endpoints are probed. It holds no pointers, since it is printed to make the key of a shared prober.
type Active struct {
	Kind                                 Kind
	Interval, Timeout, InitialJitter     time.Duration
	UnhealthyThreshold, HealthyThreshold int

	Host         string // for HTTP and gRPC; empty means the endpoint's address
	Method, Path string
	Statuses     []int
	Service      string // for gRPC
	Send         []byte // for TCP
	Expect       []byte // must occur in the HTTP body or in the TCP stream
}

// errRefused marks an answer in which the endpoint says that it is unhealthy. One is enough, whatever the threshold.
var errRefused = errors.New("the endpoint reports that it is not serving")

type prober struct {
	config Active
	target table.Target
	stop   context.CancelFunc

	healthy atomic.Bool
	passes  atomic.Uint64 // the number of probes that have passed

	// For the probing goroutine only.
	judged bool
	streak int // of results that contradict healthy
}

// startProber presumes health until the first result, so that a new route or a restarted proxy serves at once.
func startProber(config Active, target table.Target, pace *rate.Limiter) *prober {
	ctx, stop := context.WithCancel(context.Background())
	p := &prober{config: config, target: target, stop: stop}
	p.healthy.Store(true)
	go p.run(ctx, pace)
	return p
}

// Stop implements state.Stopper.
func (p *prober) Stop() { p.stop() }

func (p *prober) run(ctx context.Context, pace *rate.Limiter) {
	for wait := rand.N(p.config.InitialJitter + 1); ; wait = p.config.Interval {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		_ = pace.Wait(ctx) // the probe fails as well if ctx has ended
		err := p.probe(ctx)
		if errors.Is(err, table.ErrDenied) {
			p.presumeHealthy()
		} else if ctx.Err() == nil && !netio.Exhausted(err) {
			p.record(err)
		}
	}
}

// presumeHealthy forgets the probes so far. An endpoint that may not be probed is not known to be ill, and local clients may reach it.
func (p *prober) presumeHealthy() {
	p.judged, p.streak = false, 0
	p.healthy.Store(true)
}

func (p *prober) record(err error) {
	passed := err == nil
	first := !p.judged
	p.judged = true
	if passed {
		p.passes.Add(1)
	}
	if passed == p.healthy.Load() {
		p.streak = 0
		return
	}
	needed := p.config.UnhealthyThreshold
	if passed {
		needed = p.config.HealthyThreshold
	}
	p.streak++
	if p.streak >= needed || first || errors.Is(err, errRefused) {
		p.streak = 0
		p.healthy.Store(passed)
		slog.Info("endpoint health changed",
			"vpc", p.target.Endpoint.VPC, "endpoint", p.target.Endpoint.Address, "healthy", passed, "error", err)
	}
}
