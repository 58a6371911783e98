package downstream

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

// lingerTime is how long unread input is discarded before a close, which would otherwise
// reset the connection and destroy the response.
const lingerTime = 2 * time.Second

// next is what becomes of a connection after a request.
type next uint8

const (
	keepAlive next = iota
	closeNow
	closeLingering
	priorKnowledge // the client has started HTTP/2
)

// http1Conn is all that a connection holds between its requests.
type http1Conn struct {
	binding
	Client
	server *Server
	served bool
	ended  netio.Instant // when the last response did

	draining atomic.Bool
	idleMu   sync.Mutex
	idle     bool
}

// Shed implements budget.Holder.
func (c *http1Conn) Shed(idle bool) {
	c.Stream.Socket.Shed(idle)
	c.leave()
}

// Run serves the requests that have arrived.
func (c *http1Conn) Run() {
	outcome := keepAlive
	for outcome == keepAlive {
		var err error
		if len(c.Stream.Buffered()) == 0 {
			err = c.Stream.TryFill()
		}
		switch {
		case err == nil:
			outcome = c.serve()
		case errors.Is(err, netio.ErrWouldBlock):
			if !c.idle {
				c.rest(netio.Now(), c.server.options.HeaderTimeout)
			}
			if c.Stream.Park(c) {
				return
			}
		default:
			outcome = closeNow
		}
	}
	c.end(outcome)
}

func (c *http1Conn) serve() next {
	c.idleMu.Lock()
	c.idle = false
	c.idleMu.Unlock()
	c.Account.Charge(requestCost)
	call, _ := http1Calls.Get().(*http1Call)
	outcome := call.serve(c)
	http1Calls.Put(call)
	c.Account.EndAt(time.Duration(c.ended))
	if outcome == keepAlive {
		c.served = true
		c.rest(c.ended, c.server.options.IdleTimeout)
	}
	return outcome
}

// rest starts the wait for a request.
func (c *http1Conn) rest(since netio.Instant, limit time.Duration) {
	c.idleMu.Lock()
	defer c.idleMu.Unlock()
	c.idle = true
	if c.draining.Load() {
		limit = min(limit, c.server.options.DrainGrace)
	}
	c.Stream.Socket.ReadUntil(since.Add(limit))
}

func (c *http1Conn) readFor(limit time.Duration) { c.Stream.Socket.ReadUntil(netio.Now().Add(limit)) }

func (c *http1Conn) drain() {
	c.draining.Store(true)
	c.idleMu.Lock()
	defer c.idleMu.Unlock()
	if c.idle {
		c.readFor(c.server.options.DrainGrace)
	}
}

func (c *http1Conn) end(outcome next) {
	c.leave()
	c.server.track(c, false)
	if outcome == priorKnowledge {
		c.server.serveHTTP2(c.Client)
		return
	}
	c.Stream.Release()
	if outcome == closeLingering && c.Stream.CloseWrite() == nil {
		c.Stream.Socket.Linger(lingerTime)
	}
	c.Handler.Ended()
}
