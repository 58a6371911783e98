package upstream

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"slices"

	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

// http2Conn is a multiplexed connection. Its fields are guarded by its pool's lock.
type http2Conn struct {
	lifetime
	client  *http.ClientConn
	link    *link
	streams int
}

func (p *pool) maxStreams() int { return cmp.Or(p.dialer.settings.HTTP2.MaxStreams, 100) }

// startHTTP2 hands l to net/http, and returns it with one stream reserved.
// Any TLS is already in place, so to net/http the connection is h2c.
func (p *pool) startHTTP2(ctx context.Context, l *link, life lifetime) (*http2Conn, error) {
	settings := p.dialer.settings.HTTP2
	transport := &http.Transport{
		DialContext:            func(context.Context, string, string) (net.Conn, error) { return l, nil },
		Protocols:              new(http.Protocols),
		DisableCompression:     true,
		MaxResponseHeaderBytes: int64(p.dialer.upstream.options.HeaderBytes),
		HTTP2: &http.HTTP2Config{
			MaxReceiveBufferPerStream:     cmp.Or(settings.StreamWindow, 64<<10),
			MaxReceiveBufferPerConnection: connectionWindowIncrement(cmp.Or(settings.ConnectionWindow, 1<<20)),
		},
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	client, err := transport.NewClientConn(ctx, "http", p.dialer.endpoint.Address.String())
	if err == nil {
		err = client.Reserve()
	}
	if err != nil {
		l.Close()
		return nil, err
	}
	c := &http2Conn{lifetime: life, client: client, link: l, streams: 1}
	c.requests = 1
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shared = append(p.shared, c)
	p.scheduleSweep()
	return c, nil
}

// connectionWindowIncrement allows for net/http adding its setting to the protocol's initial
// window, and ignoring a setting below that.
func connectionWindowIncrement(window int) int {
	const initial = 65535
	return max(window-initial, initial)
}

func (p *pool) reserveStream(owner uint64, now netio.Instant) *http2Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.shared {
		hasRoom := c.owner == owner && c.streams < p.maxStreams() && !p.spent(&c.lifetime, now)
		if hasRoom && c.client.Reserve() == nil {
			c.streams++
			c.requests++
			return c
		}
	}
	return nil
}

func (p *pool) releaseStream(c *http2Conn) {
	now := netio.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	c.idleSince = now
	c.streams--
	if c.streams == 0 && (p.stopped || p.spent(&c.lifetime, now)) {
		p.sweepShared(now)
	}
}

// sweepShared needs p.mu.
func (p *pool) sweepShared(now netio.Instant) {
	p.shared = slices.DeleteFunc(p.shared, func(c *http2Conn) bool {
		drop := c.streams == 0 && (p.stopped || p.expired(&c.lifetime, now) || c.client.Err() != nil)
		if drop {
			c.link.Close()
		}
		return drop
	})
}
