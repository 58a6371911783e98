package upstream

import (
	"cmp"
	"slices"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
	"github.com/weftnet/weft/l7proxy/internal/engine/wire/http2"
)

// http2Conn is a multiplexed connection. Its fields are guarded by its pool's lock.
type http2Conn struct {
	lifetime
	client  *http2.Client
	streams int
}

func (p *pool) maxStreams() int { return cmp.Or(p.dialer.settings.HTTP2.MaxStreams, 100) }

// startHTTP2 returns l as a connection with one stream reserved.
func (p *pool) startHTTP2(l *link, life lifetime, req *message.Request) (*http2Conn, error) {
	settings, options := p.dialer.settings.HTTP2, &p.dialer.upstream.options
	account := new(budget.Account)
	var payer budget.Client
	if life.owner != (owner{}) {
		payer = req.Payer()
	}
	options.Budget.Open(account, budget.HolderFunc(func(bool) { l.Close() }), p.tenant, payer)
	account.Keep(p.cost())
	l.Account = account
	l.Socket.Bill(account)
	client := http2.NewClient(
		&l.Stream,
		http2.Settings{
			HeaderBytes: options.HeaderBytes, HeaderTimeout: options.HeaderTimeout, WriteTimeout: options.StreamIdle,
			StreamWindow: cmp.Or(settings.StreamWindow, 64<<10), ConnectionWindow: cmp.Or(settings.ConnectionWindow, 1<<20),
		},
		func() {
			l.Socket.Bill(nil)
			l.Socket.Shed(true)
			l.Close()
		})
	if !client.Reserve() {
		client.Close()
		return nil, http2.ErrUnprocessed
	}
	c := &http2Conn{lifetime: life, client: client, streams: 1}
	c.requests = 1
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shared = append(p.shared, c)
	p.scheduleSweep()
	return c, nil
}

func (p *pool) reserveStream(owner owner, now netio.Instant) *http2Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.shared {
		hasRoom := c.owner == owner && c.streams < p.maxStreams() && !p.spent(&c.lifetime, now)
		if hasRoom && c.client.Reserve() {
			c.streams++
			c.requests++
			return c
		}
	}
	return nil
}

func (p *pool) releaseStream(c *http2Conn) {
	c.client.Release()
	now := max(netio.Lately(), c.born)
	p.mu.Lock()
	defer p.mu.Unlock()
	c.idleSince = now
	c.streams--
	if c.streams == 0 && (p.stopped || p.spent(&c.lifetime, now) || !c.client.Usable()) {
		p.sweepShared(now)
	}
}

// sweepShared needs p.mu.
func (p *pool) sweepShared(now netio.Instant) {
	p.shared = slices.DeleteFunc(p.shared, func(c *http2Conn) bool {
		drop := c.streams == 0 && (p.stopped || p.expired(&c.lifetime, now) || !c.client.Usable())
		if drop {
			c.client.Close()
		}
		return drop
	})
}
