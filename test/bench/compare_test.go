package bench

import (
	"cmp"
	"slices"
	"testing"
)

// results holds each proxy's rounds, without the warm-up.
type results map[*server][]round

// takeTurns warms the proxies up and then gives them turns, starting each round with another.
func takeTurns(t *testing.T, m *machine, load workload, rounds int, proxies ...*server) results {
	done, last := results{}, map[*server]round{}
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

// compare is takeTurns, and prints what each round cost.
func compare(t *testing.T, m *machine, load workload, rounds int, proxies ...*server) results {
	done := takeTurns(t, m, load, rounds, proxies...)
	for _, proxy := range proxies {
		t.Logf("%-14s µs per request: %.1f, at %.0f a second", proxy.name, done.each(proxy, round.cost), done.rate(proxy))
	}
	return done
}

func (r results) each(proxy *server, figure func(round) float64) (figures []float64) {
	for _, one := range r[proxy] {
		figures = append(figures, figure(one))
	}
	return figures
}

func (r results) cost(proxy *server) float64 { return Median(r.each(proxy, round.cost)) }
func (r results) rate(proxy *server) float64 { return Median(r.each(proxy, round.rate)) }

// ratio returns a's requests per CPU-second as a multiple of b's: the median over the rounds.
func (r results) ratio(a, b *server) float64 {
	ratios := make([]float64, len(r[a]))
	for i := range ratios {
		ratios[i] = r[b][i].cost() / r[a][i].cost()
	}
	return Median(ratios)
}

// recordCost records the cost of Weft, which comes first, and its ratio to each peer. It returns the ratio to the cheapest.
func (r results) recordCost(t *testing.T, prefix string, proxies []*server) float64 {
	weft, peers := proxies[0], proxies[1:]
	Record(t, prefix+"_cpu_us", r.cost(weft))
	for _, peer := range peers {
		Record(t, prefix+"_vs_"+peer.name, r.ratio(weft, peer))
	}
	best := slices.MinFunc(peers, func(a, b *server) int { return cmp.Compare(r.cost(a), r.cost(b)) })
	t.Logf("the best peer is %s", best.name)
	return r.ratio(weft, best)
}

func (r results) recordRates(t *testing.T, prefix string, proxies []*server) {
	for _, proxy := range proxies {
		Record(t, proxy.key(prefix+"_rps"), r.rate(proxy))
	}
}
