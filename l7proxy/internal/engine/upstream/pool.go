package upstream

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/engine/wire/http1"
)

const (
	maxIdle = 1024
	// connectionCost is a connection, with a small buffer while it is in use, and tlsCost the buffers that TLS adds.
	connectionCost, tlsCost = 12 << 10, 28 << 10
	sweepInterval           = 5 * time.Second
	// ownedIdleTimeout applies under the PROXY protocol, where only one client can reuse a connection.
	ownedIdleTimeout = 5 * time.Second
	// originIdleTimeout is how long a connection can keep the network namespace of a pod that has gone.
	originIdleTimeout = time.Minute
)

// pool keeps the connections to one endpoint.
type pool struct {
	dialer *dialer
	tenant *budget.Tenant
	// prefersHTTP1 is what ALPN last said.
	prefersHTTP1 atomic.Bool

	mu       sync.Mutex
	idle     []*http1Conn // most recently used last
	shared   []*http2Conn
	dialing  chan struct{} // closed when the HTTP/2 dial under way ends
	warming  int
	paid     int // how many idle connections the tenant has borrowed for
	sweeping bool
	stopped  bool
}

// lifetime is what decides when a connection retires.
type lifetime struct {
	owner     owner
	born      netio.Instant
	idleSince netio.Instant
	requests  int64
}

type http1Conn struct {
	lifetime
	link *link
	out  http1.Writer
}

// connection is one of the two kinds.
type connection struct {
	http1  *http1Conn
	http2  *http2Conn
	pooled bool // it was not dialled for this try, so it may have gone stale
}

func (p *pool) idleTimeout() time.Duration {
	const forever = 100 * 365 * 24 * time.Hour
	limit := cmp.Or(p.dialer.settings.IdleTimeout, time.Hour)
	if limit < 0 {
		limit = forever
	}
	if p.dialer.settings.ProxyProtocol != 0 {
		return min(limit, ownedIdleTimeout)
	}
	if p.dialer.fromOrigin {
		return min(limit, originIdleTimeout)
	}
	return limit
}

// spent reports whether a connection may take no further request.
func (p *pool) spent(l *lifetime, now netio.Instant) bool {
	s := &p.dialer.settings
	usedUp := s.MaxRequests > 0 && l.requests >= s.MaxRequests
	tooOld := s.MaxDuration > 0 && now.Sub(l.born) >= s.MaxDuration
	return usedUp || tooOld || l.owner.gone()
}

func (p *pool) expired(l *lifetime, now netio.Instant) bool {
	return p.spent(l, now) || now.Sub(l.idleSince) >= p.idleTimeout()
}

// multiplexes reports whether protocol is expected to come out as HTTP/2.
func (p *pool) multiplexes(protocol table.BackendProtocol) bool {
	return protocol == table.HTTP2 || (protocol == table.Auto && !p.prefersHTTP1.Load())
}

// reuse returns a pooled connection, if there is one. Unless the request can safely be repeated,
// the connection is checked first, at the cost of a system call.
func (p *pool) reuse(protocol table.BackendProtocol, req *message.Request, repeatable bool, now netio.Instant) (connection, bool) {
	const trustedFor = 100 * time.Millisecond
	if p.multiplexes(protocol) {
		c := p.reserveStream(p.owner(req), now)
		return connection{http2: c, pooled: true}, c != nil
	}
	for {
		c := p.takeIdle(p.owner(req))
		if c == nil {
			return connection{}, false
		}
		trusted := repeatable && now.Sub(c.idleSince) < trustedFor && !c.link.Socket.Stirred()
		if !p.expired(&c.lifetime, now) && (trusted || c.alive()) {
			return connection{http1: c, pooled: true}, true
		}
		c.link.Close()
	}
}

func (p *pool) takeIdle(owner owner) *http1Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, c := range slices.Backward(p.idle) {
		if c.owner == owner {
			p.idle = slices.Delete(p.idle, i, i+1)
			return c
		}
	}
	return nil
}

// alive reports whether an idle connection is open and has received nothing unasked.
func (c *http1Conn) alive() bool {
	if c.link.Socket.Quiet() {
		return true
	}
	if !c.link.Secure() {
		return false
	}
	// What is waiting may be no more than TLS session tickets.
	return c.link.Drained()
}

var alpnFor = map[table.BackendProtocol][]string{
	table.Auto:  {"h2", "http/1.1"},
	table.HTTP1: {"http/1.1"},
	table.HTTP2: {"h2"},
}

// connect makes a connection for one request. Requests that could share one wait for the first to dial it.
func (p *pool) connect(ctx context.Context, protocol table.BackendProtocol, req *message.Request) (connection, error) {
	if !p.multiplexes(protocol) || p.owner(req) != (owner{}) {
		return p.dial(ctx, protocol, req)
	}
	ctx, cancel := context.WithTimeout(ctx, p.dialer.connectTimeout())
	defer cancel()
	for p.multiplexes(protocol) {
		done, mine := p.joinDial()
		if mine {
			defer p.endDial(done)
		} else {
			select {
			case <-done:
			case <-ctx.Done():
				return connection{}, ctx.Err()
			}
		}
		c := p.reserveStream(owner{}, netio.Now())
		if c != nil {
			return connection{http2: c, pooled: true}, nil
		}
		if mine {
			break
		}
	}
	return p.dial(ctx, protocol, req)
}

func (p *pool) joinDial() (done chan struct{}, mine bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	mine = p.dialing == nil
	if mine {
		p.dialing = make(chan struct{})
	}
	return p.dialing, mine
}

func (p *pool) endDial(done chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dialing = nil
	close(done)
}

func (p *pool) dial(ctx context.Context, protocol table.BackendProtocol, req *message.Request) (connection, error) {
	var client *message.Conn
	if req != nil {
		client = req.Conn
	}
	l, err := p.dialer.dial(ctx, client, alpnFor[protocol])
	if err != nil {
		return connection{}, err
	}
	if protocol == table.Auto {
		p.prefersHTTP1.Store(l.alpn != "h2")
	}
	life := lifetime{owner: p.owner(req), born: netio.Now()}
	if protocol == table.HTTP2 || l.alpn == "h2" {
		c, err := p.startHTTP2(l, life, req)
		return connection{http2: c}, err
	}
	return connection{http1: &http1Conn{lifetime: life, link: l, out: http1.Writer{To: &l.Stream}}}, nil
}

// put takes back a connection that is between exchanges.
func (p *pool) put(c *http1Conn) {
	c.idleSince = max(netio.Lately(), c.idleSince, c.born)
	p.mu.Lock()
	var surplus *http1Conn
	switch {
	case p.stopped, p.spent(&c.lifetime, c.idleSince):
		surplus = c
	case !p.payForAnother():
		p.idle = append(p.idle, c)
		surplus = p.idle[0]
		p.idle = slices.Delete(p.idle, 0, 1)
	default:
		p.idle = append(p.idle, c)
		p.scheduleSweep()
	}
	p.mu.Unlock()
	if surplus != nil {
		surplus.link.Close()
	}
}

// payForAnother needs p.mu. What is borrowed is kept until the next sweep, so a busy pool borrows nothing per request.
func (p *pool) payForAnother() bool {
	if len(p.idle) == p.paid && p.paid < maxIdle && p.tenant.Borrow(p.cost()) {
		p.paid++
	}
	return len(p.idle) < p.paid
}

// cost is the memory of one connection.
func (p *pool) cost() int64 {
	if p.dialer.tls != nil {
		return connectionCost + tlsCost
	}
	return connectionCost
}

// scheduleSweep needs p.mu.
func (p *pool) scheduleSweep() {
	if p.sweeping || p.paid+len(p.shared) == 0 {
		return
	}
	p.sweeping = true
	interval := min(sweepInterval, p.idleTimeout()/2, cmp.Or(p.dialer.settings.MaxDuration/2, sweepInterval))
	time.AfterFunc(max(interval, 10*time.Millisecond), func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.sweeping = false
		p.sweep()
		p.scheduleSweep()
	})
}

// sweep closes the idle connections that have expired, or that the backend has closed. It needs p.mu.
func (p *pool) sweep() {
	now := netio.Now()
	p.idle = slices.DeleteFunc(p.idle, func(c *http1Conn) bool {
		// Under TLS an unused connection may have session tickets waiting, which alive deals with.
		checkable := c.requests > 0 || !c.link.Secure()
		drop := p.stopped || p.expired(&c.lifetime, now) || (checkable && !c.link.Socket.Quiet())
		if drop {
			c.link.Close()
		}
		return drop
	})
	p.tenant.Return(int64(p.paid-len(p.idle)) * p.cost())
	p.paid = len(p.idle)
	p.sweepShared(now)
}

// Stop implements state.Stopper. Connections in use are closed when their requests end.
func (p *pool) Stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = true
	p.sweep()
}
