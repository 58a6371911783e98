package bfd

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Config says where an Endpoint's sockets come from.
type Config struct {
	// Listen, if set, is asked for every socket. It may call open in another
	// network namespace, or return the socket that open made for an earlier
	// process under the same name. Names are unique within an Endpoint.
	Listen func(name string, open func() (net.PacketConn, error)) (net.PacketConn, error)
}

// Endpoint holds sessions. It keeps one of BFD's ports open only while a
// session needs it. It is safe for concurrent use.
type Endpoint struct {
	listen func(string, func() (net.PacketConn, error)) (net.PacketConn, error)

	mu            sync.Mutex
	receivers     map[netip.AddrPort]*receiver
	discriminator uint32 // the latest given out
	closed        bool
}

// NewEndpoint returns an Endpoint with no sessions.
func NewEndpoint(config Config) *Endpoint {
	e := &Endpoint{listen: config.Listen, receivers: make(map[netip.AddrPort]*receiver), discriminator: rand.Uint32()}
	if e.listen == nil {
		e.listen = func(_ string, open func() (net.PacketConn, error)) (net.PacketConn, error) { return open() }
	}
	return e
}

// Open starts a session.
func (e *Endpoint) Open(config SessionConfig) (*Session, error) {
	config.Peer, config.Local = config.Peer.Unmap().WithZone(""), config.Local.Unmap().WithZone("")
	s, err := e.open(config)
	if err != nil {
		return nil, fmt.Errorf("open BFD session with %v: %w", config.Path, err)
	}
	return s, nil
}

func (e *Endpoint) open(config SessionConfig) (*Session, error) {
	if err := cmp.Or(config.Path.validate(), config.Timers.validate(), config.Auth.validate()); err != nil {
		return nil, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return nil, net.ErrClosed
	}
	if slices.ContainsFunc(e.sessionsLocked(), func(s *Session) bool { return s.config.Path == config.Path }) {
		return nil, errors.New("it is already open")
	}
	sender, err := e.socket(fmt.Sprint("bfd to ", config.Path), func() (net.PacketConn, error) { return openSender(config.Path) })
	if err != nil {
		return nil, err
	}
	s := &Session{config: config, endpoint: e, sender: sender, route: route{peer: config.Peer, local: config.Local}}
	s.route.interfaceIndex, err = sender.interfaceIndex(config.Interface)
	if err == nil {
		s.receiver, err = e.receiverLocked(config.wildcard())
	}
	if err != nil {
		sender.Close()
		return nil, err
	}
	e.discriminator = max(1, e.discriminator+1)
	s.start(e.discriminator)
	return s, nil
}

func (e *Endpoint) receiverLocked(address netip.AddrPort) (*receiver, error) {
	if r := e.receivers[address]; r != nil {
		return r, nil
	}
	socket, err := e.socket("bfd at "+address.String(), func() (net.PacketConn, error) { return openReceiver(address) })
	if errors.Is(err, unix.EADDRINUSE) {
		return nil, fmt.Errorf("%w; stop the other BFD daemon", err)
	} else if err != nil {
		return nil, err
	}
	r := &receiver{socket: socket, sessions: make(map[route]*Session)}
	e.receivers[address] = r
	go r.run()
	return r, nil
}

func (e *Endpoint) remove(s *Session) {
	e.mu.Lock()
	defer e.mu.Unlock()
	s.sender.Close()
	if s.receiver.remove(s) == 0 {
		s.receiver.socket.Close()
		delete(e.receivers, s.config.wildcard())
	}
}

func (e *Endpoint) sessionsLocked() []*Session {
	var all []*Session
	for _, r := range e.receivers {
		r.mu.Lock()
		all = slices.AppendSeq(all, maps.Values(r.sessions))
		r.mu.Unlock()
	}
	return all
}

// Sessions returns the status of every open session, ordered by path.
func (e *Endpoint) Sessions() []Status {
	e.mu.Lock()
	defer e.mu.Unlock()
	var statuses []Status
	for _, s := range e.sessionsLocked() {
		statuses = append(statuses, s.Status())
	}
	slices.SortFunc(statuses, func(a, b Status) int {
		return cmp.Or(a.Peer.Compare(b.Peer), cmp.Compare(a.String(), b.String()))
	})
	return statuses
}

// Close closes every session, and refuses new ones.
func (e *Endpoint) Close() {
	for _, s := range e.shut() {
		s.Close()
	}
}

// Detach detaches every session, and refuses new ones.
func (e *Endpoint) Detach(grace time.Duration) {
	for _, s := range e.shut() {
		s.Detach(grace)
	}
}

func (e *Endpoint) shut() []*Session {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = true
	return e.sessionsLocked()
}

// receiver hands the packets of one listening socket to their sessions.
// Locks are taken in the order Endpoint, receiver, Session.
type receiver struct {
	socket socket

	mu       sync.Mutex // held from reading a packet until its session has it
	sessions map[route]*Session
	buffers  readBuffers
}

func (r *receiver) add(s *Session) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sessions[s.route] = s
}

func (r *receiver) remove(s *Session) (left int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.sessions, s.route)
	return len(r.sessions)
}

// run ends when the socket is closed.
func (r *receiver) run() {
	deliver := func(fd uintptr) bool { return r.deliverBatch(int(fd)) }
	for {
		if err := r.socket.raw.Read(deliver); err != nil {
			return
		}
	}
}

// catchUp delivers the packets that have arrived and that run has not yet read.
func (r *receiver) catchUp() {
	_ = r.socket.raw.Control(func(fd uintptr) { r.deliverBatch(int(fd)) }) // A closed socket has none.
}

// deliverBatch is bounded, so that a flood cannot keep the lock for good.
func (r *receiver) deliverBatch(fd int) (more bool) {
	const batch = 512
	r.mu.Lock()
	defer r.mu.Unlock()
	for range batch {
		a, err := r.buffers.read(fd)
		if errors.Is(err, unix.EAGAIN) {
			return false
		}
		// Other errors are about one datagram, or report an ICMP message.
		if s := r.sessionFor(a.route); err == nil && s != nil {
			s.receive(a)
		}
	}
	return true
}

// sessionFor returns the most specific session that matches a packet's addresses and interface, or nil.
func (r *receiver) sessionFor(came route) *Session {
	return cmp.Or(
		r.sessions[came],
		r.sessions[route{peer: came.peer, local: came.local}],
		r.sessions[route{peer: came.peer, interfaceIndex: came.interfaceIndex}],
		r.sessions[route{peer: came.peer}],
	)
}
