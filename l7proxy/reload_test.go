package l7proxy

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"
)

func TestAFileThatNeverSettlesHoldsUpNoOther(t *testing.T) {
	for _, every := range []time.Duration{40 * time.Millisecond, 2 * time.Millisecond} {
		t.Run(every.String(), func(t *testing.T) {
			p := newFileProxy(t)
			p.write("base.yaml", fileGateway, p.backend("a"), p.backend("b"))
			p.write("routes.yaml", fileRoute("r", "/", "a"), fileRoute("extra", "/extra", "a"))
			busy := p.write("busy.yaml", "")
			p.start(p.dir)
			var writer sync.WaitGroup
			t.Cleanup(writer.Wait)
			writer.Go(func() {
				for i := 0; t.Context().Err() == nil; i++ {
					if err := os.WriteFile(busy, fmt.Appendf(nil, "# %d\n", i), 0o644); err != nil {
						t.Error(err)
					}
					time.Sleep(every)
				}
			})

			p.write("routes.yaml", fileRoute("r", "/", "b"), fileRoute("extra", "/extra", "a"))
			p.awaitAnswer("/", "b")
			// A removal has to last for longer before it is believed.
			p.write("routes.yaml", fileRoute("r", "/", "b"))
			p.awaitAnswer("/extra", "b")
		})
	}
}

func TestARefusedReloadShowsInAMetricUntilItIsPutRight(t *testing.T) {
	good := fileRoute("r", "/", "a")
	for name, bad := range map[string]string{"unreadable": "kind: [HTTPRoute\n", "invalid": strings.Replace(good, "matches", "matchs", 1)} {
		t.Run(name, func(t *testing.T) {
			p := newFileProxy(t)
			p.config.MetricsAddress = p.at(filePort + 1)
			awaitRefused := func(want string) {
				t.Helper()
				p.await("the metric to be "+want, func() bool {
					return strings.Contains(fetch("http://"+p.config.MetricsAddress+"/metrics", nil), "\nweft_proxy_reload_refused "+want+"\n")
				})
			}
			p.write("base.yaml", fileGateway, p.backend("a"))
			p.write("route.yaml", good)
			p.start(p.dir)
			awaitRefused("0")
			p.write("route.yaml", bad)
			awaitRefused("1")
			p.awaitAnswer("/", "a")
			p.write("route.yaml", good)
			awaitRefused("0")
		})
	}
}
