package resolve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// answer is a name's addresses. Its ttl is zero if they did not come from DNS.
type answer struct {
	addresses []netip.Addr
	ttl       time.Duration
}

var queryTypes = map[table.Family][]uint16{
	table.IPv4:          {dns.TypeA},
	table.IPv6:          {dns.TypeAAAA},
	table.IPv4Preferred: {dns.TypeA, dns.TypeAAAA},
	table.IPv6Preferred: {dns.TypeAAAA, dns.TypeA},
	table.IPv4AndIPv6:   {dns.TypeA, dns.TypeAAAA},
}

// lookup asks the name servers itself, because the standard resolver hides TTLs.
// Names are absolute: the proxy's search list would mean nothing to a tenant.
func lookup(ctx context.Context, host string, family table.Family, servers []netip.AddrPort) (all answer, err error) {
	if address, err := netip.ParseAddr(host); err == nil {
		return answer{addresses: []netip.Addr{address.Unmap()}}, nil
	}
	listed := hostsFile(host)
	for _, queryType := range queryTypes[family] {
		otherFamily := func(a netip.Addr) bool { return a.Is4() != (queryType == dns.TypeA) }
		found := answer{addresses: slices.DeleteFunc(slices.Clone(listed), otherFamily)}
		if listed == nil {
			found, err = query(ctx, host, queryType, servers)
			if err != nil {
				return answer{}, err
			}
		}
		all.add(found)
		if len(all.addresses) > 0 && family != table.IPv4AndIPv6 {
			break
		}
	}
	return all, nil
}

func (a *answer) add(other answer) {
	a.addresses = append(a.addresses, other.addresses...)
	if other.ttl > 0 {
		a.ttl = min(cmp.Or(a.ttl, other.ttl), other.ttl)
	}
}

func hostsFile(host string) (addresses []netip.Addr) {
	data, _ := os.ReadFile("/etc/hosts") // it is optional
	for line := range strings.Lines(strings.ToLower(string(data))) {
		line, _, _ = strings.Cut(line, "#")
		if fields := strings.Fields(line); len(fields) > 1 && slices.Contains(fields[1:], strings.ToLower(strings.TrimSuffix(host, "."))) {
			if address, err := netip.ParseAddr(fields[0]); err == nil {
				addresses = append(addresses, address.Unmap())
			}
		}
	}
	return addresses
}

func serverAddresses(servers []netip.AddrPort) (addresses []string, err error) {
	for _, server := range servers {
		addresses = append(addresses, server.String())
	}
	if addresses != nil {
		return addresses, nil
	}
	config, err := dns.ClientConfigFromFile("/etc/resolv.conf")
	if err != nil {
		return nil, err
	}
	for _, server := range config.Servers {
		addresses = append(addresses, net.JoinHostPort(server, config.Port))
	}
	return addresses, nil
}

func query(ctx context.Context, host string, queryType uint16, servers []netip.AddrPort) (answer, error) {
	addresses, err := serverAddresses(servers)
	if err != nil {
		return answer{}, err
	}
	question := new(dns.Msg).SetQuestion(dns.Fqdn(host), queryType).SetEdns0(1232, false)
	err = errors.New("/etc/resolv.conf lists no name server")
	for _, server := range addresses {
		var reply *dns.Msg
		reply, err = exchange(ctx, question, server)
		if err == nil {
			return addressesIn(reply), nil
		}
	}
	return answer{}, err
}

func exchange(ctx context.Context, question *dns.Msg, server string) (*dns.Msg, error) {
	reply, _, err := new(dns.Client).ExchangeContext(ctx, question, server)
	if err == nil && reply.Truncated {
		reply, _, err = (&dns.Client{Net: "tcp"}).ExchangeContext(ctx, question, server)
	}
	if err == nil && reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError {
		err = fmt.Errorf("%s answered %s", server, dns.RcodeToString[reply.Rcode])
	}
	return reply, err
}

// addressesIn takes the shortest TTL of the answer, aliases included.
func addressesIn(reply *dns.Msg) (all answer) {
	for _, record := range reply.Answer {
		var ip net.IP
		switch record := record.(type) {
		case *dns.A:
			ip = record.A
		case *dns.AAAA:
			ip = record.AAAA
		}
		one := answer{ttl: max(time.Duration(record.Header().Ttl)*time.Second, minTTL)}
		if address, ok := netip.AddrFromSlice(ip); ok {
			one.addresses = []netip.Addr{address.Unmap()}
		}
		all.add(one)
	}
	return all
}
