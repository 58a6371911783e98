package policytest

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

func TestHashOfTheHostOrThePath(t *testing.T) {
	t.Parallel()
	p := newProxy(t, newBackends(t, 4)...)
	for _, name := range []string{"Host", ":authority", ":path"} {
		p.serve(traffic(routeA, `loadBalancer: {type: ConsistentHash, consistentHash: {type: Header, header: {name: "`+name+`"}}}`))
		reached := map[string]bool{}
		for key := range 16 {
			path, host := "/", fmt.Sprintf("Host: h%d.test", key)
			if name == ":path" {
				path, host = fmt.Sprint("/", key), "Host: h.test"
			}
			equal(t, name+": endpoints for one key", len(p.spread(4, path, host)), 1)
			reached[p.get(path, host).backend()] = true
		}
		equal(t, name+": keys are spread", len(reached) > 1, true)
	}
}

// answerHTTP2 gives each request on conn the status that next returns, valid or not.
func answerHTTP2(conn net.Conn, next func() string) {
	framer := http2.NewFramer(conn, conn)
	_, err := io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
	if err == nil {
		err = framer.WriteSettings()
	}
	var block bytes.Buffer
	for encoder := hpack.NewEncoder(&block); err == nil; block.Reset() {
		var frame http2.Frame
		frame, err = framer.ReadFrame()
		if request, ok := frame.(*http2.HeadersFrame); ok {
			_ = encoder.WriteField(hpack.HeaderField{Name: ":status", Value: next()}) // a buffer takes everything
			err = framer.WriteHeaders(http2.HeadersFrameParam{
				StreamID: request.StreamID, BlockFragment: block.Bytes(), EndHeaders: true, EndStream: true,
			})
		}
	}
}

func TestOnInvalidMessage(t *testing.T) {
	t.Parallel()
	for action, want := range map[string]int64{"TerminateStream": 1, "TerminateConnection": 2} {
		var connections, requests atomic.Int64
		b := rawBackend(t, func(conn net.Conn) {
			connections.Add(1)
			answerHTTP2(conn, func() string {
				if requests.Add(1) == 1 {
					return "fine"
				}
				return "200"
			})
		})
		newProxy(t).serve(routeTo("/h2", "h2", h2c, b), traffic("HTTPRoute/c", "http2: {onInvalidMessage: "+action+"}")).want("502 200 200", "/h2")
		equal(t, action+": connections", connections.Load(), want)
	}
}

func TestRequestDataCannotTurnALocationsPathIntoAHost(t *testing.T) {
	t.Parallel()
	p := newProxy(t).serve(traffic(routeA, `responseOverride: [{match: {statusCodes: [{value: 200}]},
  response: {statusCode: 302, header: {set: [{name: Location, value: "/%REQ(x-next)%"}]}}}]`))
	equal(t, "a path", p.want("302", "/", "x-next: a/b").Header.Get("Location"), "/a/b")
	equal(t, "a leading slash", p.want("302", "/", "x-next: /other.test").Header.Get("Location"), "/%2Fother.test")
}
