package policytest

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/miekg/dns"

	"github.com/weftnet/weft/l7proxy/internal/proxytest"
)

// nameServer answers for every name with the same records, or fails if it has none.
type nameServer struct {
	records  atomic.Pointer[[]string]
	queries  atomic.Int64
	backends []*backend // that its records can lead to
}

func (s *nameServer) set(records ...string) { s.records.Store(&records) }

func (s *nameServer) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	reply, records := new(dns.Msg).SetReply(query), *s.records.Load()
	if len(records) == 0 {
		reply.Rcode = dns.RcodeServerFailure
	}
	for _, text := range records {
		if record, err := dns.NewRR(query.Question[0].Name + " " + text); err == nil && record.Header().Rrtype == query.Question[0].Qtype {
			reply.Answer = append(reply.Answer, record)
		}
	}
	_ = w.WriteMsg(reply) // a lost reply is asked for again
	s.queries.Add(1)
}

// namedRig has backends on one port of 127.0.0.1, 127.0.0.2 and ::1, and a proxy that uses the name server.
func namedRig(t *testing.T) (p *proxy, names *nameServer, port int) {
	port, names = proxytest.FreePort(t), new(nameServer)
	var backends []*backend
	for _, host := range []string{"127.0.0.1", "127.0.0.2", "[::1]"} {
		backends = append(backends, newBackend(t, listen(t, fmt.Sprintf("%s:%d", host, port))))
	}
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { socket.Close() })
	go func() { _ = dns.ActivateAndServe(nil, socket, names) }() // until Close
	p = newProxy(t)
	p.config.Policies.DNSServers = []netip.AddrPort{netip.MustParseAddrPort(socket.LocalAddr().String())}
	names.backends = backends
	return p, names, port
}

func namedBackend(port int) string {
	return routeTo("/named", "named", "") + fmt.Sprintf(`
---
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, addressType: FQDN, metadata: {name: named, labels: {kubernetes.io/service-name: named}},
  ports: [{name: a, port: %d}], endpoints: [{addresses: [shop.test]}]}`, port)
}

func TestLookupFamily(t *testing.T) {
	t.Parallel()
	p, names, port := namedRig(t)
	v4, v6 := names.backends[0], names.backends[2]
	names.set("60 A 127.0.0.1", "60 AAAA ::1")
	for family, want := range map[string][]*backend{"IPv4": {v4}, "IPv6": {v6}, "IPv4Preferred": {v4}, "IPv6Preferred": {v6}, "IPv4AndIPv6": {v4, v6}} {
		p.serve(namedBackend(port), traffic(gateway, roundRobin+"dns: {lookupFamily: "+family+"}")).awaitServing("/named", want...)
	}
	names.set("60 AAAA ::1")
	p.serve(namedBackend(port)).awaitServing("/named", v6)
}

func TestNamesAreRefreshedAndOutliveTheirServer(t *testing.T) {
	t.Parallel()
	for ttl, spec := range map[string]string{"1": "dnsRefreshRate: 1h", "3600": "dnsRefreshRate: 20ms, respectDnsTtl: false"} {
		p, names, port := namedRig(t)
		names.set(ttl + " A 127.0.0.1")
		p.serve(namedBackend(port), traffic(gateway, "dns: {"+spec+"}")).awaitServing("/named", names.backends[0])
		names.set(ttl + " A 127.0.0.2")
		p.awaitServing("/named", names.backends[1])
		names.set()
		asked := names.queries.Load()
		eventually(t, "failed look-ups", func() bool { return names.queries.Load() > asked+1 })
		p.want("200", "/named")
		names.set(ttl + " TXT gone")
		eventually(t, "the name to be gone", func() bool { return p.get("/named").StatusCode == http.StatusServiceUnavailable })
	}
}

func TestExternalNamesNeedTheFlag(t *testing.T) {
	t.Parallel()
	for allowed, want := range map[bool]int{true: http.StatusOK, false: http.StatusInternalServerError} {
		p, names, port := namedRig(t)
		names.set("60 A 127.0.0.2")
		p.config.Policies.ExternalNames = allowed
		p.serve(object("v1", "Service", "named", "type: ExternalName, externalName: shop.test"), gatewayAPI("HTTPRoute", "c",
			fmt.Sprintf("parentRefs: [{name: gw}], rules: [{matches: [{path: {value: /named}}], backendRefs: [{name: named, port: %d}]}]", port)))
		eventually(t, http.StatusText(want), func() bool { return p.get("/named").StatusCode == want })
	}
}
