package engine

import (
	"testing"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

func TestPanicAfterForwardingEndsTheExchange(t *testing.T) {
	eachProtocolPair(t, func(t *testing.T, protocols protocols) {
		backend := newOrigin(t, says("ok")).backend()
		backend.Protocol = protocols.back
		rule := ruleTo(backend)
		rule.Traffic = &table.Traffic{Breaker: &table.Breaker{MaxConnections: 1, MaxRequests: 1}}
		rule.Stages = []table.Stage{stageFunc(func(req *message.Request, next message.Handler) *message.Response {
			resp := next.Serve(req)
			if string(req.Path) == "/broken" {
				panic("on purpose")
			}
			return resp
		})}
		c := newHarness(t, Config{Logger: quiet}).route(rule).clientFor(protocols.front, nil)
		equal(t, "broken", c.get("/broken").StatusCode, 500)
		equal(t, "the next request through the breaker", c.get("/").text, "ok")
	})
}
