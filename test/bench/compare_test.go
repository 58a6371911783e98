package bench

import (
	"cmp"
	"slices"
	"testing"
)

// costs holds a figure of each proxy by round. Less is better.
type costs map[*server][]float64

// takeTurns warms the proxies up and then gives them turns, starting each round with another.
func takeTurns(t *testing.T, m *machine, load workload, rounds int, proxies ...*server) map[*server][]round {
	done, last := map[*server][]round{}, map[*server]round{}
	for turn := range Runs(t, rounds) + 1 {
		for i := range proxies {
			proxy := proxies[(turn+i)%len(proxies)]
			before := proxy.cpuTime(t)
			this := load(t, m, proxy, last[proxy])
			this.cpu = proxy.cpuTime(t) - before
			last[proxy] = this
			if turn > 0 {
				done[proxy] = append(done[proxy], this)
			}
		}
	}
	return done
}

// compare returns CPU microseconds per request.
func compare(t *testing.T, m *machine, load workload, rounds int, proxies ...*server) costs {
	measured, done := costs{}, takeTurns(t, m, load, rounds, proxies...)
	for _, proxy := range proxies {
		var rates []float64
		for _, r := range done[proxy] {
			measured[proxy] = append(measured[proxy], r.cpu.Seconds()*1e6/float64(r.requests))
			rates = append(rates, r.perSecond())
		}
		t.Logf("%-14s µs per request: %.1f, at %.0f a second", proxy.name, measured[proxy], Median(rates))
	}
	return measured
}

// ratio returns how many times cheaper a is than b: the median over the rounds.
func (c costs) ratio(a, b *server) float64 {
	ratios := make([]float64, len(c[a]))
	for round := range ratios {
		ratios[round] = c[b][round] / c[a][round]
	}
	return Median(ratios)
}

// versus records the ratio of Weft, which comes first, to each peer. It returns that to the peer with the least median cost.
func (c costs) versus(t *testing.T, prefix string, proxies []*server) float64 {
	weft, peers := proxies[0], proxies[1:]
	for _, peer := range peers {
		Record(t, prefix+"_vs_"+peer.name, c.ratio(weft, peer))
	}
	best := slices.MinFunc(peers, func(a, b *server) int { return cmp.Compare(Median(c[a]), Median(c[b])) })
	t.Logf("the best peer is %s", best.name)
	return c.ratio(weft, best)
}
