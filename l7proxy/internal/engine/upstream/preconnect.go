package upstream

import (
	"context"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// maxPreconnects is the most connections that one request may set off to one endpoint, or to further endpoints.
const maxPreconnects = 3

// preconnect opens spare connections, now that a request has gone to the member at index.
func (b *backend) preconnect(index int32, protocol table.BackendProtocol) {
	settings := &b.traffic.Connection
	if settings.ProxyProtocol != 0 {
		return // a connection needs a client to name
	}
	if settings.PreconnectPercent > 100 {
		m := &b.cluster.members[index]
		m.pool.warm(protocol, spare(m.host.active.Load(), settings.PreconnectPercent))
	}
	if settings.PredictivePercent <= 100 {
		return
	}
	serving := b.cluster.serving
	next := uint64(index) + 1
	if b.turn != nil {
		next = b.turn.Load()
	}
	ahead := min(spare(b.breaker.requests.Load(), settings.PredictivePercent), maxPreconnects, len(serving))
	for i := range uint64(ahead) {
		if member := serving[(next+i)%uint64(len(serving))]; b.healthy(member) {
			b.cluster.members[member].pool.warm(protocol, 1)
		}
	}
}

// spare returns how many connections beyond the active ones make up percent of them, rounded up.
func spare(active int64, percent int) int { return int((active*int64(percent-100) + 99) / 100) }

// warm dials in the background until want requests could start without waiting.
func (p *pool) warm(protocol table.BackendProtocol, want int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	have := len(p.idle)
	each := 1
	if p.multiplexes(protocol) {
		have = 0
		each = p.maxStreams()
		for _, c := range p.shared {
			have += each - c.streams
		}
	}
	for started := 0; started < maxPreconnects && have+p.warming*each < want && !p.stopped; started++ {
		p.warming++
		go p.dialSpare(protocol)
	}
}

func (p *pool) dialSpare(protocol table.BackendProtocol) {
	c, err := p.dial(context.Background(), protocol, nil)
	switch {
	case err != nil: // the next request meets it too, and reports it
	case c.http1 != nil:
		p.put(c.http1)
	default:
		p.mu.Lock()
		c.http2.requests--
		p.mu.Unlock()
		p.releaseStream(c.http2)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.warming--
}
