package bench

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"
)

// fetch asks for the first route's small reply.
func (s *server) fetch() (http.Header, error) {
	req, err := http.NewRequest(http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d%s/small", s.plain, route{}.Prefix()), nil)
	if err != nil {
		return nil, err
	}
	req.Host, req.Close = route{}.Host(), true
	resp, err := (&http.Client{Timeout: 10 * time.Second}).Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if body, err := io.ReadAll(resp.Body); err != nil || resp.StatusCode != http.StatusOK || len(body) != smallReply {
		return nil, fmt.Errorf("got %s with %q", resp.Status, body)
	}
	return resp.Header, nil
}

// workload loads a proxy for one round, and returns the number of requests. Any failed request fails the test.
type workload func(t *testing.T, m *machine, proxy *server) int

var (
	wrkRequests    = regexp.MustCompile(`(\d+) requests in`)
	wrkFailures    = regexp.MustCompile(`Non-2xx|Socket errors`)
	h2loadFailures = regexp.MustCompile(`[1-9]\d* (failed|errored|timeout)`)
)

// plaintext goes round all the proxy's routes on 64 HTTP/1.1 connections, for two seconds.
func plaintext(reply string) workload {
	return func(t *testing.T, m *machine, proxy *server) int {
		return generate(t, m, wrkRequests, wrkFailures, "wrk", "-t1", "-c64", "-d2s", "--timeout=30s",
			"-s", "testdata/routes.lua", fmt.Sprint("http://127.0.0.1:", proxy.plain), "--", proxy.requests, reply)
	}
}

// encrypted asks the first route for a fixed number of small replies, so that handshakes are the
// same share of every proxy's work.
func encrypted(protocol string, options ...string) workload {
	requests := regexp.MustCompile(`(?s)Application protocol: ` + protocol + `.*status codes: (\d+) 2xx, 0 3xx, 0 4xx, 0 5xx`)
	return func(t *testing.T, m *machine, proxy *server) int {
		return generate(t, m, requests, h2loadFailures, "h2load", slices.Concat(options, []string{
			"-t1", "-n10000", fmt.Sprint("--connect-to=127.0.0.1:", proxy.tls), fmt.Sprintf("https://%s%s/small", route{}.Host(), route{}.Prefix()),
		})...)
	}
}

func generate(t *testing.T, m *machine, requests, failures *regexp.Regexp, program string, args ...string) int {
	out, err := command(t, m.loadCPU, program, args...).CombinedOutput()
	match := requests.FindSubmatch(out)
	if err != nil || match == nil || failures.Match(out) {
		t.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
	n, err := strconv.Atoi(string(match[1]))
	must(t, err)
	return n
}

// costs holds each proxy's CPU microseconds per request, by round.
type costs map[*server][]float64

// compare warms the proxies up and then gives them turns, starting each round with another.
func compare(t *testing.T, m *machine, load workload, rounds int, proxies ...*server) costs {
	measured := costs{}
	for round := range rounds + 1 {
		for i := range proxies {
			proxy := proxies[(round+i)%len(proxies)]
			before := proxy.cpuTime(t)
			requests := load(t, m, proxy)
			if spent := proxy.cpuTime(t) - before; round > 0 {
				measured[proxy] = append(measured[proxy], spent.Seconds()*1e6/float64(requests))
			}
		}
	}
	for _, proxy := range proxies {
		t.Logf("%-14s µs per request: %.1f", proxy.name, measured[proxy])
	}
	return measured
}

// ratio returns a's requests per CPU-second as a multiple of b's: the median over the rounds.
func (c costs) ratio(a, b *server) float64 {
	ratios := make([]float64, len(c[a]))
	for round := range ratios {
		ratios[round] = c[b][round] / c[a][round]
	}
	return Median(ratios)
}
