package upstream

import (
	"math/bits"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// goldenStride is 2^64 divided by the golden ratio. Its multiples fall evenly over any stretch of turns.
const goldenStride = 0x9e3779b97f4a7c15

// maxBackendRefs is the most that Gateway API allows in a rule. A list of that capacity stays on the stack.
const maxBackendRefs = 16

// split shares requests among a rule's backends by weight.
type split struct {
	traffic *table.Traffic
	shares  []share
	total   uint64
	turn    atomic.Uint64
}

type share struct {
	weight  uint64
	backend *backend // nil if the reference is invalid
	handler message.Handler
}

var invalidBackend = message.HandlerFunc(func(*message.Request) *message.Response {
	return message.Reply(http.StatusInternalServerError, message.InvalidConfig, "the route has no valid backend")
})

var noShare = share{handler: invalidBackend}

func (u *Upstream) newSplit(lease *state.Lease, rule *table.Rule, limits timeouts, wrap Wrap) *split {
	settings := u.newRuleSettings(lease, rule, limits)
	s := &split{traffic: settings.traffic, shares: make([]share, len(rule.Backends))}
	s.turn.Store(rand.Uint64())
	for i := range rule.Backends {
		ref := &rule.Backends[i]
		s.total += uint64(ref.Weight)
		s.shares[i] = share{weight: uint64(ref.Weight), handler: invalidBackend}
		if ref.Backend == nil {
			continue
		}
		b := u.newBackend(lease, settings, ref.Backend)
		s.shares[i].backend, s.shares[i].handler = b, b
		if wrap != nil {
			s.shares[i].handler = wrap(ref, b)
		}
	}
	return s
}

func (s *split) Serve(req *message.Request) *message.Response {
	chosen, setCookie := s.pick(req)
	return chosen.serve(req, setCookie)
}

func (s *share) serve(req *message.Request, setCookie string) *message.Response {
	resp := s.handler.Serve(req)
	if setCookie != "" {
		resp.Header.Add("set-cookie", setCookie)
	}
	return resp
}

// pick also returns the Set-Cookie value of a hash cookie that it minted.
func (s *split) pick(req *message.Request) (chosen *share, setCookie string) {
	if named := s.named(req); named != nil {
		return named, ""
	}
	if balancer := &s.traffic.Balancer; balancer.Algorithm == table.Maglev {
		req.Hash, setCookie = hashRequest(&balancer.Hash, req)
	}
	point := req.Hash
	noteLogin(req)
	if point == 0 && loggedIn(req.Conn) {
		point = loginHash(req.Conn)
	}
	if point == 0 {
		point = s.turn.Add(goldenStride)
	}
	offset, fraction := bits.Mul64(point, s.total)
	chosen = s.at(offset)
	if s.traffic.Health != nil && chosen.failing() {
		chosen = s.substitute(chosen, fraction)
	}
	return chosen, setCookie
}

func (s *split) at(offset uint64) *share {
	for i := range s.shares {
		if offset < s.shares[i].weight {
			return &s.shares[i]
		}
		offset -= s.shares[i].weight
	}
	return &noShare
}

// named returns the share that has the first healthy endpoint in the request's override headers.
func (s *split) named(req *message.Request) *share {
	for address := range overrides(&s.traffic.Balancer, req) {
		for i := range s.shares {
			if b := s.shares[i].backend; s.shares[i].inUse() {
				if index, ok := b.cluster.byAddress()[address]; ok && b.healthy(index) {
					return &s.shares[i]
				}
			}
		}
	}
	return nil
}

// inUse is false for an invalid or empty backend too, whose share Gateway API wants refused and not passed on.
func (s *share) inUse() bool {
	return s.weight > 0 && s.backend != nil && len(s.backend.cluster.serving) > 0
}

func (s *share) failing() bool {
	return s.inUse() && !slices.ContainsFunc(s.backend.cluster.serving, s.backend.healthy)
}

// substitute picks by weight among the substitutes, and returns failing if there are none.
func (s *split) substitute(failing *share, point uint64) *share {
	others, total := s.substitutes(make([]*share, 0, maxBackendRefs))
	offset, _ := bits.Mul64(point, total)
	for _, other := range others {
		if offset < other.weight {
			return other
		}
		offset -= other.weight
	}
	return failing
}

// substitutes appends to found the shares that take over the requests of failing ones, and sums their weights.
// They are those with a healthy endpoint, or none while the rule as a whole is below the panic threshold.
func (s *split) substitutes(found []*share) (_ []*share, totalWeight uint64) {
	var healthy, all int
	for i := range s.shares {
		other := &s.shares[i]
		if !other.inUse() {
			continue
		}
		serving := other.backend.cluster.serving
		n := other.backend.countHealthy(serving)
		healthy += n
		all += len(serving)
		if n > 0 {
			found = append(found, other)
			totalWeight += other.weight
		}
	}
	if belowPanicThreshold(s.traffic, healthy, all) {
		return nil, 0
	}
	return found, totalWeight
}
