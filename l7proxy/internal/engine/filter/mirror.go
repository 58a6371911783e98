package filter

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

// A mirror never slows the request that it copies, so it drops copies rather than hold more than this.
const (
	maxMirrorBody  = 1 << 20
	maxMirrorBytes = 16 << 20 // for all of one mirror's copies
	copyOverhead   = 16 << 10 // charged for each, which also bounds their number
)

type mirror struct {
	fraction float64
	target   message.Handler
	next     message.Handler
	held     atomic.Int64
}

func (m *mirror) Serve(req *message.Request) *message.Response {
	tunnel := req.Upgrade != nil || req.Method == http.MethodConnect
	if tunnel || req.ContentLength > maxMirrorBody || rand.Float64() >= m.fraction {
		return m.next.Serve(req)
	}
	c := &mirrorCopy{mirror: m, original: req, tenant: req.Account.Tenant()}
	if !c.reserve(copyOverhead + req.Header.Size() + len(req.Path) + len(req.Query)) {
		return m.next.Serve(req)
	}
	c.cloneHead()
	switch body := req.Body.(type) {
	case nil:
		c.send()
	case *message.Bytes:
		if c.record(body.Unread()) {
			c.send()
		}
	default:
		c.source, req.Body = body, c
		req.OnDone(func(message.Result) { c.abandon() })
	}
	return m.next.Serve(req)
}

// mirrorCopy records a request's body as the backend reads it, and is sent once that is whole.
type mirrorCopy struct {
	mirror   *mirror
	original *message.Request
	tenant   *budget.Tenant
	source   io.Reader
	req      message.Request
	body     []byte
	reserved atomic.Int64
	settled  atomic.Bool // sent or abandoned
}

func (c *mirrorCopy) cloneHead() {
	o := c.original
	c.req = message.Request{
		Method: o.Method, Version: o.Version, Host: bytes.Clone(o.Host), Path: bytes.Clone(o.Path), Query: bytes.Clone(o.Query),
		ContentLength: o.ContentLength, Conn: o.Conn, Client: o.Client, Route: o.Route,
	}
	c.req.Header.CopyFrom(&o.Header)
}

func (c *mirrorCopy) reserve(size int) bool {
	lent := c.tenant.Borrow(2 * int64(size)) // a buffer doubles, and a copy has a connection too
	if !lent {
		c.abandon()
		return false
	}
	c.reserved.Add(int64(size))
	if c.mirror.held.Add(int64(size)) <= maxMirrorBytes && !c.settled.Load() {
		return true
	}
	c.abandon()
	c.release() // in case it was abandoned meanwhile
	return false
}

func (c *mirrorCopy) release() {
	size := c.reserved.Swap(0)
	c.mirror.held.Add(-size)
	c.tenant.Return(2 * size)
}

func (c *mirrorCopy) abandon() {
	if !c.settled.Swap(true) {
		c.release()
	}
}

func (c *mirrorCopy) record(p []byte) bool {
	if len(c.body)+len(p) > maxMirrorBody {
		c.abandon()
	}
	if c.settled.Load() || !c.reserve(len(p)) {
		c.body = nil
		return false
	}
	c.body = append(c.body, p...)
	return true
}

func (c *mirrorCopy) Read(p []byte) (int, error) {
	n, err := c.source.Read(p)
	if !c.settled.Load() && c.record(p[:n]) && errors.Is(err, io.EOF) {
		c.send()
	}
	return n, err
}

func (c *mirrorCopy) send() {
	if c.settled.Swap(true) {
		return
	}
	if c.req.ContentLength != 0 {
		c.req.Body = message.NewBytes(c.body)
		c.req.Trailer.CopyFrom(c.original.Trailer.Passed())
	}
	c.req.Start = time.Now()
	go func() {
		defer c.release()
		resp := c.mirror.target.Serve(&c.req)
		defer resp.Close()
		if resp.Body != nil {
			_, _ = io.Copy(io.Discard, resp.Body) // only to keep the connection
		}
	}()
}
