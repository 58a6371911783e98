package bench

import "testing"

func TestBenchProxy(t *testing.T) {
	Select(t, "proxy")
	s := newSite(t)
	weft := s.weft(t, "weft", commonRoutes, false)
	all := []*server{weft, s.haproxy(t), s.nginx(t), s.traefik(t)}

	for _, test := range []struct {
		name, prefix string
		load         workload
		rounds       int
	}{
		{"small", "proxy_", plaintext("small"), 7},
		{"large", "proxy_1mb_", plaintext("large"), 3},
		{"tls", "proxy_tls_", encrypted("http/1.1", "--h1", "-c16"), 3},
		{"http2", "proxy_h2_", encrypted("h2", "-c8", "-m8"), 3},
	} {
		t.Run(test.name, func(t *testing.T) {
			measured := compare(t, s.machine, test.load, test.rounds, all...)
			Record(t, test.prefix+"cpu_us", Median(measured[weft]))
			for _, peer := range all[1:] {
				Record(t, test.prefix+"vs_"+peer.name, measured.ratio(weft, peer))
			}
		})
	}

	t.Run("routes", func(t *testing.T) {
		one, many := s.weft(t, "weft-1", 1, false), s.weft(t, "weft-5000", 5000, false)
		Record(t, "proxy_5k_vs_one_route", compare(t, s.machine, plaintext("small"), 7, one, many).ratio(many, one))
		Record(t, "proxy_rss_mib_5k", many.mebibytes(t, "VmRSS"))
		Record(t, "proxy_peak_rss_mib_5k", many.mebibytes(t, "VmHWM"))
	})
}

func TestBenchPolicies(t *testing.T) {
	Select(t, "policies")
	s := newSite(t)
	plain, guarded := s.weft(t, "weft", commonRoutes, false), s.weft(t, "weft-policies", commonRoutes, true)
	if header, err := guarded.fetch(); err != nil || header.Get("X-Ratelimit-Limit") == "" {
		t.Fatalf("the policy is not in force: %v %v", header, err)
	}
	Record(t, "policies_vs_plain", compare(t, s.machine, plaintext("small"), 7, plain, guarded).ratio(guarded, plain))
}
