package bench

import "testing"

func TestBenchProxy(t *testing.T) {
	Select(t, "proxy")
	s := newSite(t)
	var largeHTTP2 []float64
	for _, test := range []struct {
		name, prefix string
		load         workload
		rounds       int
		peers        []string
	}{
		{"h1", "proxy", everyRoute(small, "keep-alive"), 5, allPeers},
		{"16k", "proxy_16k", everyRoute(medium, "keep-alive"), 5, fastPeers},
		{"1mb", "proxy_1mb", everyRoute(megabyte, "keep-alive"), 3, allPeers},
		{"connect", "proxy_connect", everyRoute(small, "close"), 5, fastPeers},
		{"tls", "proxy_tls", h2load{protocol: tlsHTTP1, connections: 16, streams: 1, reply: small, length: usualLength}.run, 3, allPeers},
		{"h2", "proxy_h2", usualLoad(tlsHTTP2, small).run, 5, allPeers},
		{"h2_16k", "proxy_h2_16k", usualLoad(tlsHTTP2, medium).run, 5, fastPeers},
		{"h2_1mib", "proxy_h2_1mib", usualLoad(tlsHTTP2, mebibyte).run, 5, fastPeers},
	} {
		t.Run(test.name, func(t *testing.T) {
			proxies := s.start(t, setup{}, test.peers...)
			best := compare(t, s.machine, test.load, test.rounds, proxies...).recordCost(t, test.prefix, proxies)
			Record(t, "proxy_"+test.name+"_vs_best", best)
			if test.name == "h2_16k" || test.name == "h2_1mib" {
				largeHTTP2 = append(largeHTTP2, best)
			}
		})
	}
	if len(largeHTTP2) == 2 {
		Record(t, "proxy_h2_large_vs_best", min(largeHTTP2[0], largeHTTP2[1]))
	}
	t.Run("grpc", func(t *testing.T) {
		proxies := s.start(t, setup{GRPC: s.goBackend(t, "grpc")}, fastPeers...)
		Record(t, "proxy_grpc_vs_best", compare(t, s.machine, unaryCalls, 5, proxies...).recordCost(t, "proxy_grpc", proxies))
	})

	t.Run("idle", func(t *testing.T) { s.idleConnections(t, "proxy_idle", plainHTTP1, 5000) })
	t.Run("idle_tls", func(t *testing.T) { s.idleConnections(t, "proxy_idle_tls", tlsHTTP1, 1000) })
	t.Run("idle_h2", func(t *testing.T) { s.idleConnections(t, "proxy_idle_h2", tlsHTTP2, 1000) })

	t.Run("latency", func(t *testing.T) { s.latency(t, "proxy_latency", plainHTTP1) })
	t.Run("latency_h2", func(t *testing.T) { s.latency(t, "proxy_latency_h2", tlsHTTP2) })
	t.Run("cores", func(t *testing.T) { s.bothCores(t, "proxy_cores", plainHTTP1) })
	t.Run("cores_h2", func(t *testing.T) { s.bothCores(t, "proxy_cores_h2", tlsHTTP2) })
	t.Run("tcp", func(t *testing.T) { s.tcpRoute(t, "proxy_tcp", small) })
	t.Run("tcp_1mib", func(t *testing.T) { s.tcpRoute(t, "proxy_tcp_1mib", mebibyte) })
	t.Run("upload_4k", func(t *testing.T) { s.uploads(t, "proxy_upload_4k", plainHTTP1, 4<<10) })
	t.Run("upload_1mib", func(t *testing.T) { s.uploads(t, "proxy_upload_1mib", plainHTTP1, 1<<20) })
	t.Run("upload_h2_4k", func(t *testing.T) { s.uploads(t, "proxy_upload_h2_4k", tlsHTTP2, 4<<10) })
	t.Run("upload_h2_1mib", func(t *testing.T) { s.uploads(t, "proxy_upload_h2_1mib", tlsHTTP2, 1<<20) })
	t.Run("gzip", s.compression)
	t.Run("limit", s.rateLimit)
	t.Run("log", s.accessLogs)

	t.Run("routes", func(t *testing.T) {
		one, many := s.weft(t, "weft-1", setup{routes: 1}), s.weft(t, "weft-5000", setup{routes: 5000})
		Record(t, "proxy_5k_vs_one_route", compare(t, s.machine, everyRoute(small, "keep-alive"), 5, one, many).ratio(many, one))
		Record(t, "proxy_rss_mib_5k", many.mebibytes(t, "VmRSS"))
		Record(t, "proxy_peak_rss_mib_5k", many.mebibytes(t, "VmHWM"))
	})
}

func TestBenchPolicies(t *testing.T) {
	Select(t, "policies")
	s := newSite(t)
	plain, guarded := s.weft(t, "weft", setup{}), s.weft(t, "weft-policies", setup{Policies: true})
	resp, _, err := guarded.fetch(plainHTTP1, small)
	must(t, err)
	if resp.Header.Get("X-Ratelimit-Limit") == "" {
		t.Fatalf("the policy is not in force: %v", resp.Header)
	}
	Record(t, "policies_vs_plain", compare(t, s.machine, everyRoute(small, "keep-alive"), 7, plain, guarded).ratio(guarded, plain))
}
