package bench

import (
	"testing"
	"time"
)

// idleConnections records the growth of resident memory for each connection that has served one request and stays open.
func (s *site) idleConnections(t *testing.T, prefix string, p protocol, count int) {
	for _, proxy := range s.start(t, setup{}, newerPeers...) {
		open := func() *browser {
			b, err := proxy.connect(p)
			must(t, err)
			_, err = b.expect(small)
			must(t, err)
			return b
		}
		for range 100 { // so that the code is paged in
			open().Close()
		}
		before := proxy.mebibytes(t, "VmRSS")
		held := make([]*browser, count)
		for i := range held {
			held[i] = open()
		}
		time.Sleep(time.Second)
		growth := proxy.mebibytes(t, "VmRSS") - before
		for _, b := range held {
			if _, err := b.expect(small); err != nil {
				t.Fatalf("%s did not keep a connection: %v", proxy.name, err)
			}
			b.Close()
		}
		Record(t, proxy.key(prefix+"_kib"), growth*1024/float64(count))
	}
}
