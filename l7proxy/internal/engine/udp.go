package engine

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/engine/upstream"
)

// maxQueuedDatagrams is how many of a new flow's datagrams are kept while its socket is opened.
const maxQueuedDatagrams = 16

// udpPort relays datagrams. Each client address is a flow with its own socket to one endpoint.
type udpPort struct {
	engine  *Engine
	socket  *net.UDPConn
	local   netip.AddrPort
	ctx     context.Context
	cancel  context.CancelFunc
	stopped chan struct{}

	mu       sync.Mutex
	listener *listener
	route    *streamRoute
	flows    map[netip.AddrPort]*udpFlow
}

type udpFlow struct {
	client  netip.AddrPort
	active  atomic.Int64 // a netio.Instant
	account budget.Account

	// Guarded by the port's lock.
	backend upstream.Flow // its Conn is nil until dialled
	queued  [][]byte
	source  []byte // control message that sends replies from the address the client used
}

func (e *Engine) openUDP(address netip.AddrPort, config *portConfig) (port, error) {
	socket, err := e.config.ListenPacket(address)
	if err != nil {
		return nil, err
	}
	if address.Addr().IsUnspecified() {
		if err := netio.ReportDestinations(socket); err != nil {
			socket.Close()
			return nil, err
		}
	}
	p := &udpPort{engine: e, socket: socket, local: address, stopped: make(chan struct{}), flows: map[netip.AddrPort]*udpFlow{}}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.configure(config)
	go p.receive()
	return p, nil
}

// configure also ends the flows whose endpoint has gone, so that their next datagram picks another.
func (p *udpPort) configure(config *portConfig) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listener, p.route = nil, nil
	if len(config.listeners) > 0 {
		p.listener = config.listeners[0]
		p.route = p.listener.streams.Best(nil)
	}
	for client, flow := range p.flows {
		if flow.backend.Conn != nil && !p.serves(flow.backend) {
			delete(p.flows, client)
			flow.backend.Close()
		}
	}
}

func (p *udpPort) serves(backend upstream.Flow) bool {
	return p.route != nil && p.route.backends.Has(backend.Endpoint)
}

func (p *udpPort) close() {
	p.cancel()
	p.socket.Close()
	<-p.stopped
	p.configure(&portConfig{})
}

func (p *udpPort) receive() {
	defer close(p.stopped)
	buf := make([]byte, netio.LargeBuffer)
	control := make([]byte, 128)
	for {
		n, controlLength, _, client, err := p.socket.ReadMsgUDPAddrPort(buf, control)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			continue
		}
		backend := p.flowFor(client, buf[:n], control[:controlLength])
		if backend != nil {
			_, _ = backend.Write(buf[:n]) // a datagram may be lost
		}
	}
}

// flowFor returns the socket to send datagram on, or nil if it has been queued or dropped.
func (p *udpPort) flowFor(client netip.AddrPort, datagram, control []byte) net.Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	flow := p.flows[client]
	switch {
	case flow != nil:
	case p.listener == nil:
		return nil
	case p.route == nil:
		p.listener.stats.fail(message.NoRoute)
		return nil
	case len(p.flows) >= p.engine.config.Limits.UDPFlows:
		p.listener.stats.fail(connectionLimit)
		return nil
	default:
		flow = &udpFlow{client: client, source: netio.ReplyFrom(control)}
		admitted := p.admit(flow)
		if !admitted {
			p.listener.stats.fail(connectionLimit)
			return nil
		}
		p.flows[client] = flow
		go p.runFlow(flow, p.listener, p.route)
	}
	flow.active.Store(int64(netio.Now()))
	if flow.backend.Conn == nil && len(flow.queued) < maxQueuedDatagrams {
		flow.account.Charge(int64(len(datagram)))
		flow.queued = append(flow.queued, bytes.Clone(datagram))
	}
	return flow.backend.Conn
}

// admit needs the port's lock. A flow counts as idle, since its client's next datagram makes a new one.
func (p *udpPort) admit(flow *udpFlow) bool {
	const flowCost = 12 << 10
	shed := budget.HolderFunc(func(bool) {
		p.forget(flow)
		p.mu.Lock()
		defer p.mu.Unlock()
		if flow.backend.Conn != nil {
			flow.backend.Close()
		}
	})
	p.engine.config.Budget.Open(&flow.account, shed, p.route.tenant, budget.ClientAt(flow.client.Addr().Unmap(), 0))
	admitted := flow.account.Admit(flowCost)
	if !admitted {
		flow.account.Close()
	}
	return admitted
}

func (p *udpPort) runFlow(flow *udpFlow, l *listener, route *streamRoute) {
	remote := netip.AddrPortFrom(flow.client.Addr().Unmap(), flow.client.Port())
	entry := streamEntry{listener: l, route: route.name, client: remote, start: time.Now()}
	defer p.engine.streamEnded(&entry)
	defer flow.account.Close()
	defer p.forget(flow)

	backend, err := route.backends.DialUDP(p.ctx, &message.Conn{Remote: remote, Local: p.local})
	if err != nil {
		entry.failure = flowFailure(err)
		return
	}
	defer backend.Close()
	if p.establish(flow, backend) {
		l.stats.streams.Add(1)
		entry.sent = p.relayReplies(flow, backend.Conn)
	}
}

func flowFailure(err error) message.Failure {
	switch {
	case errors.Is(err, upstream.ErrNoEndpoint):
		return message.NoEndpoints
	case errors.Is(err, table.ErrDenied):
		return message.PolicyDenied
	}
	return message.ConnectFailed
}

func (p *udpPort) establish(flow *udpFlow, backend upstream.Flow) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.serves(backend) || p.flows[flow.client] != flow {
		return false
	}
	for _, datagram := range flow.queued {
		_, _ = backend.Write(datagram) // a datagram may be lost
	}
	flow.backend, flow.queued = backend, nil
	flow.account.End()
	return true
}

// relayReplies returns when the flow is idle, closed, or refused by its endpoint.
func (p *udpPort) relayReplies(flow *udpFlow, backend net.Conn) (sent int64) {
	for {
		deadline := netio.Instant(flow.active.Load()).Add(p.engine.config.Limits.UDPIdle)
		if deadline <= netio.Now() || backend.SetReadDeadline(deadline.Time()) != nil {
			return sent
		}
		err := netio.ReadDatagram(backend, func(datagram []byte) {
			flow.active.Store(int64(netio.Now()))
			n, _, _ := p.socket.WriteMsgUDPAddrPort(datagram, flow.source, flow.client) // a datagram may be lost
			sent += int64(max(n, 0))
		})
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return sent
		}
	}
}

func (p *udpPort) forget(flow *udpFlow) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.flows[flow.client] == flow {
		delete(p.flows, flow.client)
	}
}
