package bench

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// Figures that have no target get fewer and shorter rounds, and only the newer peers.
const briefRounds = 3

func briefLoad(p protocol, r reply) h2load {
	load := usualLoad(p, r)
	load.length = 500 * time.Millisecond
	return load
}

func (s *site) briefCost(t *testing.T, prefix string, load workload, proxies []*server) results {
	measured := compare(t, s.machine, load, briefRounds, proxies...)
	Record(t, prefix+"_vs_best", measured.recordCost(t, prefix, proxies))
	return measured
}

// tcpRoute has the proxies relay HTTP/1.1 without reading it.
func (s *site) tcpRoute(t *testing.T, prefix string, r reply) {
	proxies := s.start(t, setup{TCP: true}, newerPeers...)
	s.briefCost(t, prefix, briefLoad(plainHTTP1, r).run, proxies).recordRates(t, prefix, proxies)
}

func (s *site) uploads(t *testing.T, prefix string, p protocol, size int) {
	load := briefLoad(p, small)
	load.upload = filler("", size).body
	load.url = fmt.Sprint(p.url(small), "?", size)
	s.briefCost(t, prefix, load.run, s.start(t, setup{Uploads: s.goBackend(t, "uploads")}, newerPeers...))
}

// compression has each proxy at its default level, so it also records how small the reply gets.
func (s *site) compression(t *testing.T) {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	must(t, err)
	text, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(root)), "src/net/http/server.go")) // code and prose, as pages are
	must(t, err)
	page := reply{"page", make([]byte, 16<<10)}
	_, err = io.ReadFull(bytes.NewReader(text), page.body)
	must(t, err)
	s.write(t, page.name, string(page.body))

	proxies, sizes := s.start(t, setup{Gzip: true}, newerPeers...), map[*server]float64{}
	for _, proxy := range proxies {
		sizes[proxy] = float64(proxy.compressedSize(t, page))
		Record(t, proxy.key("proxy_gzip_bytes"), sizes[proxy])
	}
	load := briefLoad(plainHTTP1, page)
	load.connections = 16
	s.briefCost(t, "proxy_gzip", func(t *testing.T, m *machine, proxy *server, last round) round {
		done, received := load.send(t, m, proxy, load.requestsAfter(last))
		// The size depends a little on the pieces in which the text arrives.
		if mean := float64(received) / float64(done.requests); math.Abs(mean/sizes[proxy]-1) > 0.03 {
			t.Fatalf("%s sent bodies of %.0f bytes under load, and %.0f before", proxy.name, mean, sizes[proxy])
		}
		return done
	}, proxies)
}

func (s *server) compressedSize(t *testing.T, r reply) int {
	b, err := s.connect(plainHTTP1)
	must(t, err)
	defer b.Close()
	resp, body, err := b.get(r)
	must(t, err)
	reader, err := gzip.NewReader(bytes.NewReader(body))
	must(t, err)
	text, err := io.ReadAll(reader)
	if err != nil || resp.Header.Get("Content-Encoding") != "gzip" || !bytes.Equal(text, r.body) {
		t.Fatalf("%s compresses wrongly: %v, %v", s.name, resp.Header, err)
	}
	return len(body)
}

// rateLimit times a limit that the client never reaches, once the same configuration with a low one has refused it.
func (s *site) rateLimit(t *testing.T) {
	t.Run("refuses", func(t *testing.T) {
		for _, proxy := range s.start(t, setup{RateLimit: 5}, newerPeers...) {
			b, err := proxy.connect(plainHTTP1)
			must(t, err)
			defer b.Close()
			eventually(t, proxy.name+" to refuse a request", func() bool {
				resp, _, err := b.get(small)
				must(t, err)
				return resp.StatusCode == http.StatusTooManyRequests
			})
		}
	})
	s.briefCost(t, "proxy_limit", briefLoad(plainHTTP1, small).run, s.start(t, setup{RateLimit: 10_000_000}, newerPeers...))
}

// accessLogs has each proxy write its usual line to a file. No line may be dropped.
func (s *site) accessLogs(t *testing.T) {
	proxies, sent := s.start(t, setup{Log: true}, newerPeers...), map[*server]int{}
	s.briefCost(t, "proxy_log", func(t *testing.T, m *machine, proxy *server, last round) round {
		done := briefLoad(plainHTTP1, small).run(t, m, proxy, last)
		sent[proxy] += done.requests
		return done
	}, proxies)
	for _, proxy := range proxies {
		eventually(t, fmt.Sprintf("%s to log %d requests", proxy.name, sent[proxy]), func() bool {
			lines, err := os.ReadFile(proxy.output)
			must(t, err)
			return bytes.Count(lines, []byte("/"+small.name)) >= sent[proxy]
		})
	}
}

// bothCores lets the proxy, its clients and its backend share the two CPUs.
func (s *site) bothCores(t *testing.T, prefix string, p protocol) {
	both := cpus{s.loadCPU[0], s.proxyCPU[0]}
	shared := newSiteOn(t, &machine{dir: t.TempDir(), proxyCPU: both, loadCPU: both})
	proxies := shared.start(t, setup{}, newerPeers...)
	takeTurns(t, shared.machine, briefLoad(p, small).run, briefRounds, proxies...).recordRates(t, prefix, proxies)
}
