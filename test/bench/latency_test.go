package bench

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// pacedRate is the requests a second on each connection. h2load would send more in bursts, since its timer ticks every 10 ms.
const pacedRate = 100

// latency records each proxy's p99 at one rate: half of what the slowest can do.
func (s *site) latency(t *testing.T, prefix string, p protocol) {
	proxies := s.start(t, setup{}, newerPeers...)
	load := h2load{protocol: p, connections: 200, streams: 1, reply: small, length: time.Second}
	full, slowest := compare(t, s.machine, load.run, 1, proxies...), math.Inf(1)
	for _, proxy := range proxies {
		slowest = min(slowest, full.rate(proxy))
	}
	load.connections = max(1, int(slowest/2/pacedRate))
	Record(t, prefix+"_rps", float64(load.connections*pacedRate))

	p99 := map[*server][]float64{}
	for range Runs(t, briefRounds) {
		for _, proxy := range proxies {
			p99[proxy] = append(p99[proxy], load.pacedP99(t, s.machine, proxy))
		}
	}
	for _, proxy := range proxies {
		Record(t, proxy.key(prefix+"_p99_us"), Median(p99[proxy]))
	}
}

// pacedP99 returns microseconds. The connections start a millisecond apart, in ten groups, so that their ticks are spread.
func (l h2load) pacedP99(t *testing.T, m *machine, proxy *server) float64 {
	const settling, measured = 400 * time.Millisecond, time.Second
	log := filepath.Join(t.TempDir(), "requests")
	requests := l.connections * int(pacedRate*(settling+measured)/time.Second)
	l.sendChecked(t, m, proxy, requests,
		fmt.Sprint("--rps=", pacedRate), fmt.Sprint("--rate=", (l.connections+9)/10), "--rate-period=1ms", "--log-file="+log)
	text, err := os.ReadFile(log)
	must(t, err)
	var first, last int64
	var took []int64
	for line := range strings.Lines(string(text)) {
		var status, duration int64
		_, err := fmt.Sscan(line, &last, &status, &duration)
		must(t, err)
		if first == 0 {
			first = last + settling.Microseconds()
		}
		if last >= first {
			took = append(took, duration)
		}
	}
	slices.Sort(took)
	median, p99 := took[len(took)/2], took[len(took)*99/100]
	t.Logf("%-14s median %d µs, p99 %d µs, at %.0f a second", proxy.name, median, p99, float64(len(took))*1e6/float64(last-first))
	return float64(p99)
}
