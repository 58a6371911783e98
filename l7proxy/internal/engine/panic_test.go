package engine

import (
	"testing"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

func TestPanicAfterForwardingEndsTheExchange(t *testing.T) {
	eachLegs(t, func(t *testing.T, legs legs) {
		backend := newOrigin(t, says("ok")).backend()
		backend.Protocol = legs.back
		rule := ruleTo(backend)
		rule.Traffic = &table.Traffic{Breaker: &table.Breaker{MaxConnections: 1, MaxRequests: 1}}
		rule.Stages = []table.Stage{stageFunc(func(req *message.Request, next message.Handler) *message.Response {
			resp := next.Serve(req)
			if string(req.Path) == "/broken" {
				panic("on purpose")
			}
			return resp
		})}
		c := newRig(t, Config{Logger: quiet}).route(rule).clientFor(legs.front, nil)
		equal(t, "broken", c.get("/broken").StatusCode, 500)
		equal(t, "the next request through the breaker", c.get("/").text, "ok")
	})
}
