package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/engine/upstream"
)

// ErrShutDown is what Apply reports for every listener after Shutdown.
var ErrShutDown = errors.New("the proxy has shut down")

// Engine serves one table at a time. Its methods are safe for concurrent use.
type Engine struct {
	config    Config
	store     state.Store
	upstream  *upstream.Upstream
	metrics   *metrics
	accessLog func(message.Result) // nil when off; bound once, so that OnDone does not allocate
	clients   clientSet
	lastID    atomic.Uint64

	mu       sync.Mutex
	current  *generation
	ports    map[portKey]port
	shutDown bool
}

// portKey identifies a socket.
type portKey struct {
	address netip.AddrPort
	udp     bool
	local   bool // its listeners have audiences
}

// port is an open socket.
type port interface {
	// configure takes effect for the next request, connection or datagram.
	configure(*portConfig)
	// close frees the address, and lets what is under way finish.
	close()
}

// New returns an Engine that serves nothing yet.
func New(config Config) (*Engine, error) {
	e := &Engine{config: config.withDefaults(), ports: map[portKey]port{}}
	e.current = e.newGeneration(nil)
	e.upstream = upstream.New(upstream.Options{
		Dial:          e.config.Dial,
		Access:        e.config.Access,
		Zone:          e.config.Zone,
		SessionKey:    e.config.SessionKey,
		StreamIdle:    e.config.Limits.StreamIdle,
		HeaderBytes:   e.config.Limits.HeaderBytes,
		HeaderTimeout: e.config.Limits.HeaderTimeout,
		Budget:        e.config.Budget,
	})
	e.metrics = newMetrics(e)
	if config.AccessLog != nil {
		e.accessLog = e.logRequest
	}
	if config.Metrics != nil {
		if err := config.Metrics.Register(e.metrics); err != nil {
			return nil, fmt.Errorf("register the proxy's metrics: %w", err)
		}
	}
	return e, nil
}

func (c Config) withDefaults() Config {
	c.Limits = c.Limits.withDefaults()
	if c.Listen == nil {
		var opener net.ListenConfig
		opener.SetMultipathTCP(false)
		c.Listen = func(address netip.AddrPort) (net.Listener, error) {
			return opener.Listen(context.Background(), "tcp", address.String())
		}
	}
	if c.ListenPacket == nil {
		c.ListenPacket = func(address netip.AddrPort) (*net.UDPConn, error) {
			return net.ListenUDP("udp", net.UDPAddrFromAddrPort(address))
		}
	}
	if c.Dial == nil {
		c.Dial = func(ctx context.Context, _, network string, address netip.AddrPort) (net.Conn, error) {
			return (&net.Dialer{KeepAlive: -1}).DialContext(ctx, network, address.String())
		}
	}
	if len(c.SessionKey) == 0 {
		c.SessionKey = []byte(rand.Text())
	}
	if c.Budget == nil {
		c.Budget = budget.New(256 << 20)
	}
	if c.Logger == nil {
		c.Logger = slog.Default()
	}
	return c
}

// Apply makes t the table that is served. Each request sees the old table or the new one, and
// requests and streams under way carry on.
//
// It returns, by name, the listeners that are not served on all their addresses. The others are
// unaffected, and a later Apply tries again.
func (e *Engine) Apply(t *table.Table) map[string]error {
	e.mu.Lock()
	defer e.mu.Unlock()
	failed := map[string]error{}
	if e.shutDown {
		for _, l := range t.Listeners {
			failed[l.Name] = ErrShutDown
		}
		return failed
	}
	next := e.newGeneration(e.current)
	wanted := next.compile(t, failed)
	// Closing comes first, since a new address may overlap an old one.
	for key, p := range e.ports {
		if wanted[key] == nil {
			p.configure(&portConfig{})
			p.close()
			delete(e.ports, key)
		}
	}
	for key, config := range wanted {
		if err := e.serve(key, config); err != nil {
			for _, l := range config.listeners {
				failed[l.Name] = errors.Join(failed[l.Name], err)
			}
		}
	}
	e.current.retire(next)
	e.current = next
	return failed
}

func (e *Engine) serve(key portKey, config *portConfig) (err error) {
	if p, ok := e.ports[key]; ok {
		p.configure(config)
		return nil
	}
	var p port
	switch {
	case key.udp:
		p, err = e.openUDP(key.address, config)
	case key.local:
		p, err = e.openLocal(key.address, config)
	default:
		p, err = e.openTCP(key.address, config)
	}
	if err == nil {
		e.ports[key] = p
	}
	return err
}

// Ping returns once it has had each of the locks that a new connection needs.
func (e *Engine) Ping() {
	e.clients.count()
	e.config.Budget.Ping()
}

// Shutdown stops accepting and waits for requests, streams and tunnels to end.
// When ctx ends first, it closes them and returns ctx's error.
func (e *Engine) Shutdown(ctx context.Context) error {
	e.mu.Lock()
	e.shutDown = true
	for _, p := range e.ports {
		p.close()
	}
	clear(e.ports)
	e.mu.Unlock()

	err := e.clients.drain(ctx)

	e.mu.Lock()
	defer e.mu.Unlock()
	empty := e.newGeneration(nil)
	e.current.retire(empty)
	e.current = empty
	return err
}
