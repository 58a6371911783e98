package engine

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/net/http2"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
	"github.com/weftnet/weft/l7proxy/internal/proxytest"
)

const smallBudget = 8 << 20

// The last bytes of the clients' loopback addresses.
const greedyClient, modestClient = 2, 3

// crowd is a proxy with little memory, which serves the namespaces "greedy" and "modest" under their names.
type crowd struct {
	*harness
	registry *prometheus.Registry
}

func newCrowd(t *testing.T, greedy *table.Rule) crowd {
	registry, modest := prometheus.NewPedanticRegistry(), under("/modest", ruleTo(newOrigin(t, says("ok")).backend()))
	greedy.Namespace, modest.Namespace = "greedy", "modest"
	return crowd{newHarness(t, Config{Budget: budget.New(smallBudget), Metrics: registry}).route(under("/greedy", greedy), modest), registry}
}

func (c crowd) shedTotal(namespace, state string) int {
	for _, family := range must(c.registry.Gather())(c.t) {
		for _, m := range family.GetMetric() {
			labels := m.GetLabel()
			if family.GetName() == "weft_proxy_shed_total" && labels[0].GetValue() == namespace && labels[1].GetValue() == state {
				return int(m.GetCounter().GetValue())
			}
		}
	}
	return 0
}

// sparesTheModest checks that all of one namespace's requests succeed while press has the other shed.
func (c crowd) sparesTheModest(press func()) {
	var asking sync.WaitGroup
	var over atomic.Bool
	modest := c.localClient(modestClient, table.HTTP1)
	asking.Go(func() {
		for last := false; !last; {
			last = over.Load()
			equal(c.t, "a request in the other namespace", <-modest.start("/modest"), 200)
		}
	})
	defer asking.Wait()
	defer over.Store(true)
	press()
	eventually(c.t, "shedding to be counted", func() bool { return c.shedTotal("greedy", "busy") > 0 })
	eventually(c.t, "memory to be within the budget", func() bool { return c.config.Budget.Used() <= smallBudget })
	equal(c.t, "shed in the other namespace", c.shed("modest"), false)
}

// openWithoutWindows returns once each of its streams has had an answer or has been shed.
func (c crowd) openWithoutWindows(connections int) {
	for range connections {
		w, err := c.wireFrom(greedyClient)
		if err != nil {
			continue // reset at once
		}
		f, waiting := w.frames(http2.Setting{ID: http2.SettingInitialWindowSize}), map[uint32]bool{}
		for range 100 {
			waiting[f.request("GET", "/greedy", "accept-encoding: gzip")] = true
		}
		for len(waiting) > 0 && err == nil {
			var frame http2.Frame
			frame, err = f.next()
			if err == nil {
				delete(waiting, frame.Header().StreamID)
			}
		}
		equal(c.t, "streams were left unanswered", errors.Is(err, os.ErrDeadlineExceeded), false)
	}
}

// pours sends a response that never ends.
func pours(t *testing.T, open *atomic.Int64) *table.Backend {
	block := make([]byte, 64<<10)
	return backendOf(rawOrigin(t, func(conn *net.TCPConn) {
		open.Add(1)
		defer open.Add(-1)
		_, err := conn.Read(make([]byte, 4096))
		fmt.Fprint(conn, "HTTP/1.0 200 OK\r\n\r\n")
		for err == nil {
			_, err = conn.Write(block)
		}
	}))
}

// Not parallel: it measures the whole process's heap.
func TestStreamsWithoutAWindowStayInsideTheBudget(t *testing.T) {
	page := pattern(900_000)
	for name, stages := range map[string][]table.Stage{"plain": nil, "compressed": {stage.Compress{{Encoding: stage.Gzip}}}} {
		t.Run(name, func(t *testing.T) {
			rule := answer(page)
			rule.Stages = stages
			c, before := newCrowd(t, rule), proxytest.LiveHeap()
			c.sparesTheModest(func() { c.openWithoutWindows(8) })
			eventually(t, "the heap to be within the budget", func() bool { return proxytest.LiveHeap()-before < smallBudget })
		})
	}
}

func TestProxiedStreamsWithoutAWindowStayInsideTheBudget(t *testing.T) {
	t.Parallel()
	backend := newOrigin(t, says(pattern(200_000))).backend()
	backend.Protocol = table.HTTP2
	c := newCrowd(t, ruleTo(backend))
	c.sparesTheModest(func() { c.openWithoutWindows(4) })
}

func TestUnreadResponsesStayInsideTheBudget(t *testing.T) {
	t.Parallel()
	const clients = 24
	var open atomic.Int64
	c := newCrowd(t, ruleTo(pours(t, &open)))
	c.sparesTheModest(func() {
		var all []*wire
		for range clients {
			all = append(all, must(c.wireFrom(greedyClient))(t))
		}
		for _, w := range all {
			fmt.Fprint(w, "GET /greedy HTTP/1.1\r\nHost: a\r\n\r\n")
		}
		for _, w := range all {
			_, _ = w.in.Peek(1) // answered or shed
		}
		// The proxy's own buffers for them all would fit. What waits in their sockets does not.
		eventually(t, "most to be shed", func() bool { return open.Load() <= clients/2 })
	})
}

func TestWithinANamespaceTheClientThatHoldsMostIsShed(t *testing.T) {
	t.Parallel()
	const request = "GET /greedy HTTP/1.1\r\nHost: a\r\n\r\n"
	c := newCrowd(t, answer("ok"))
	bystander := must(c.wireFrom(modestClient))(t)
	equal(t, "before", bystander.send(request).reply().text, "ok")
	c.openWithoutWindows(8)
	between(t, "streams shed", c.shedTotal("greedy", "busy"), 1, 808)
	equal(t, "on a connection that was idle meanwhile", bystander.send(request).reply().text, "ok")
}

func TestIdleConnectionsAreShedBeforeBusyOnes(t *testing.T) {
	t.Parallel()
	o := newOrigin(t, reflects)
	c := newCrowd(t, ruleTo(o.backend()))
	busy := c.wire().send("POST /greedy HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nbu")
	eventually(t, "the upload to start", func() bool { return o.requests.Load() == 1 })
	var idle []*wire
	for range smallBudget / connectionCost {
		idle = append(idle, c.wire().send("GET /greedy HTTP/1.1\r\nHost: a\r\n\r\n"))
		equal(t, "a newcomer", idle[len(idle)-1].reply().StatusCode, 200)
	}
	_, err := io.ReadAll(idle[0].in)
	equal(t, "the oldest is still open", errors.Is(err, os.ErrDeadlineExceeded), false)
	equal(t, "the upload", busy.send("sy").reply().text, "busy")
	between(t, "idle ones shed", c.shedTotal("greedy", "idle"), 1, len(idle)/2)
	equal(t, "busy ones shed", c.shedTotal("greedy", "busy"), 0)
}
