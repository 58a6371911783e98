package engine

import (
	"errors"
	"net"
	"net/netip"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

// What a client's connection takes by itself, most of it in the kernel; what TLS adds; and what its handshake adds until it ends.
const connectionCost, tlsCost, handshakeCost = 6 << 10, 28 << 10, 24 << 10

// entrance is a port that accepts connections.
type entrance interface {
	// tenant is who pays for a connection until serve finds a better one.
	tenant() *budget.Tenant
	// serve sees to it that the connection's Ended is called.
	serve(*connection)
}

// acceptor hands a socket's connections to an entrance.
type acceptor struct {
	socket  *netio.Listener
	stopped chan struct{}
}

func (a *acceptor) open(e *Engine, listen func(netip.AddrPort) (net.Listener, error), address netip.AddrPort, to entrance) error {
	socket, err := listen(address)
	if err == nil {
		a.socket, err = netio.Listen(socket)
	}
	if err == nil {
		a.stopped = make(chan struct{})
		go a.accept(e, to)
	}
	return err
}

func (a *acceptor) accept(e *Engine, to entrance) {
	defer close(a.stopped)
	for {
		socket, err := a.socket.Accept()
		if err == nil {
			e.admit(socket, to)
			continue
		}
		if errors.Is(err, net.ErrClosed) {
			return
		}
		// Out of descriptors or memory, most likely.
		e.config.Logger.Warn("cannot accept a connection", "address", a.socket.Address(), "error", err)
		e.config.Budget.MakeRoom()
		time.Sleep(20 * time.Millisecond)
	}
}

// stop returns once every accepted connection is among the engine's clients.
func (a *acceptor) stop() {
	a.socket.Close()
	<-a.stopped
}

// connection is all that the engine holds for a client, in one allocation.
type connection struct {
	httpClient
	engine   *Engine
	entrance entrance
	stream   netio.Stream
	// left, if set, is called when the connection has ended.
	left func()
}

func (e *Engine) admit(socket *netio.Socket, to entrance) {
	c := &connection{engine: e, entrance: to}
	c.stream.Init(socket, nil)
	c.info.ID, c.info.Remote, c.info.Local = e.lastID.Add(1), socket.Remote, socket.Local
	limit, open := e.config.Limits.Connections, e.clients.add(socket)
	if open > limit {
		e.config.Budget.MakeRoom()
	}
	e.config.Budget.Open(&c.account, c, to.tenant(), budget.ClientAt(socket.Remote.Addr(), 0))
	// Those that have been shed take a moment to go.
	admitted := open <= limit+limit/16+1 && c.account.Admit(connectionCost)
	if !admitted {
		e.metrics.unrouted.fail(connectionLimit)
		socket.Reset()
		c.Ended()
		return
	}
	socket.Bill(&c.account)
	netio.Go(c)
}

// Run implements netio.Task.
func (c *connection) Run() {
	c.account.YieldIfCrowded()
	c.entrance.serve(c)
}

// Shed implements budget.Holder.
func (c *connection) Shed(idle bool) { c.stream.Socket.Shed(idle) }

// Rejected implements downstream.Handler.
func (c *connection) Rejected(result message.Result) { c.engine.rejected(result) }

// Ended implements downstream.Handler.
func (c *connection) Ended() {
	e, socket := c.engine, c.stream.Socket
	if c.stream.Secure() {
		_ = c.stream.CloseWrite() // the socket is closed next
	}
	c.info.Closed.Store(true)
	if c.left != nil {
		c.left()
	}
	c.account.End()
	c.account.Hold(c)
	socket.CloseWhenSent(e.config.Limits.StreamIdle)
	socket.Bill(nil)
	c.account.Close()
	e.clients.remove(socket)
}
