package upstream

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

const (
	// stalledAfter is how long a request may wait for its client before it can lose its place in a full breaker.
	stalledAfter = time.Second
	// recheckEvery is how often a queued request looks for such a one.
	recheckEvery = stalledAfter / 4
)

// seat is a try's place in its rule's breaker.
type seat struct {
	// held is guarded by the stallers' lock while listed is set.
	held   reservations
	listed bool
	// reading is set while the response's body is awaited from the backend.
	reading atomic.Bool
}

func (s *seat) await(reading bool) {
	if s.listed {
		s.reading.Store(reading)
	}
}

// reservations are the counts that a try must give back.
type reservations struct {
	endpointConnection, ruleConnection *semaphore
	request                            *counter
}

func (r reservations) release() {
	if r.request != nil {
		r.request.release()
	}
	if r.ruleConnection != nil {
		r.ruleConnection.release()
	}
	if r.endpointConnection != nil {
		r.endpointConnection.release()
	}
}

// stallers are the seated exchanges whose length a client decides: uploads, long responses and tunnels.
type stallers struct {
	mu     sync.Mutex
	seated map[*exchange]budget.Client
	// fruitless is when a search last found nobody for that client. An overloaded rule is not searched for every request.
	fruitless       netio.Instant
	fruitlessClient budget.Client
}

// admit passes the breaker, queueing for a connection if it must.
func (x *exchange) admit() bool {
	b, held := x.backend, &x.seat.held
	perConnection := int64(1)
	if pool := x.member.pool; pool.multiplexes(x.protocol) {
		perConnection = int64(pool.maxStreams())
	}
	if b.perEndpoint != nil {
		if !x.acquire(b.perEndpoint[x.index], b.limits.MaxConnectionsPerEndpoint*perConnection) {
			return false
		}
		held.endpointConnection = b.perEndpoint[x.index]
	}
	if !x.acquire(&b.breaker.connections, b.limits.MaxConnections*perConnection) {
		return false
	}
	held.ruleConnection = &b.breaker.connections
	requests := &b.breaker.requests
	seated := requests.acquire(b.limits.MaxRequests) || x.displace(nil, func() { requests.Add(1) })
	if seated {
		held.request = requests
	}
	return seated
}

func (x *exchange) acquire(connections *semaphore, limit int64) bool {
	displace := func() bool { return x.displace(connections, connections.overdraw) }
	acquired := connections.tryAcquire(limit) || displace()
	if acquired {
		return true
	}
	// A raw stream has no timeout that would end its wait.
	pending := &x.backend.breaker.pending
	queued := limit > 0 && !x.isRawTunnel() && pending.acquire(x.backend.limits.MaxPending)
	if !queued {
		return false
	}
	defer pending.release()
	return connections.wait(x.watchdog.context(), displace)
}

// mayStall lets a later request take x's seat, should x come to wait for its client.
func (x *exchange) mayStall() {
	if x.seat.listed {
		return
	}
	s := &x.backend.breaker.stallers
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.seated == nil {
		s.seated = map[*exchange]budget.Client{}
	}
	s.seated[x], x.seat.listed = x.req.Payer(), true
}

func (x *exchange) leaveSeat() {
	if x.seat.listed {
		s := &x.backend.breaker.stallers
		s.mu.Lock()
		delete(s.seated, x)
		x.seat.listed = false
		s.mu.Unlock()
	}
	x.seat.held.release()
	x.seat.held = reservations{}
}

// displace takes the seat of an exchange that holds connections, or any if that is nil. It calls overdraw before that is given
// back, so that no waiter gets it first. Only a breaker that a policy has set protects a backend, so only there is the other one ended.
func (x *exchange) displace(connections *semaphore, overdraw func()) bool {
	s, strict, now := &x.backend.breaker.stallers, x.backend.traffic.Breaker != nil, netio.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	client := x.req.Payer()
	if s.fruitless != 0 && s.fruitlessClient == client && now.Sub(s.fruitless) < time.Millisecond {
		return false
	}
	holds := func(other *exchange) bool {
		held := other.seat.held
		return connections == nil || held.ruleConnection == connections || held.endpointConnection == connections
	}
	var other *exchange
	if strict {
		other = s.stalled(client, now, holds)
	} else {
		other = s.unowed()
	}
	if other == nil {
		s.fruitless, s.fruitlessClient = now, client
		return false
	}
	overdraw()
	if strict {
		other.watchdog.fail(message.Overflow)
	}
	delete(s.seated, other)
	other.seat.held.release()
	other.seat.held = reservations{}
	return true
}

// unowed returns an exchange that is not waiting for the head of its response.
func (s *stallers) unowed() *exchange {
	for other := range s.seated {
		if phase, sent := other.watchdog.standing(); phase != awaitingResponse || !sent {
			return other
		}
	}
	return nil
}

// stalled returns the exchange that should go for a request of client's: of the client that has most, the one that has stood longest.
func (s *stallers) stalled(client budget.Client, now netio.Instant, holds func(*exchange) bool) (chosen *exchange) {
	seats := map[budget.Client]int{}
	for _, holder := range s.seated {
		seats[holder]++
	}
	var most int
	var longest time.Duration
	for other, holder := range s.seated {
		phase, sent := other.watchdog.standing()
		if !holds(other) || !other.awaitsClient(phase, sent) {
			continue
		}
		still, lead := now.Sub(netio.Instant(other.watchdog.progress.Load())), seats[holder]-seats[client]
		// A client that has most of the rule, and more than twice the newcomer's, need not have stalled for long.
		dominates := lead > seats[client]+1 && 2*int64(seats[holder]) > other.backend.breaker.requests.Load()
		// An idle tunnel is in order, so it yields only to a client that has fewer.
		stalled := still >= stalledAfter && (lead > 1 || lead >= 0 && phase != tunnelling)
		if (dominates || stalled) && (seats[holder] > most || seats[holder] == most && still > longest) {
			chosen, most, longest = other, seats[holder], still
		}
	}
	return chosen
}

// awaitsClient reports whether it is not the backend that x is waiting for.
func (x *exchange) awaitsClient(p phase, sent bool) bool {
	switch p {
	case awaitingResponse:
		return !sent && x.spool.starved()
	case receivingResponse:
		return !x.seat.reading.Load() || !sent && x.spool.starved()
	}
	return p == tunnelling
}

// tunnel is a backend's end of one, which tells the watchdog of its progress.
type tunnel struct {
	*netio.Stream
	*watchdog
}
