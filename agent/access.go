package agent

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/weftnet/weft/agent/internal/nodegateway"
	"github.com/weftnet/weft/internal/network"
)

// access holds the settings that say which nodes run the proxy, and which ports of a node are closed to pods.
type access struct {
	proxyNodes labels.Selector
	// databases are the client and Raft endpoints of OVN's two databases.
	databases []netip.AddrPort
	// ownPorts are those on which the agent and the proxy serve health checks and metrics.
	ownPorts       []uint16
	metricsClients []netip.Prefix
}

func (c Config) parseAccess() (a access, err error) {
	switch secured := strings.Contains(c.Northbound+","+c.Southbound, "ssl:"); {
	case secured && c.OVNCertificates == "":
		return a, errors.New("--ovn-certificates is required with ssl: addresses: a folder with ca.crt, tls.crt and tls.key")
	case !secured && c.OVNCertificates != "":
		return a, errors.New("--ovn-certificates has no effect without an ssl: address in --ovn-nb or --ovn-sb; leave it out")
	}
	a.databases = nodegateway.DatabaseEndpoints(c.Northbound + "," + c.Southbound)
	a.proxyNodes, err = labels.Parse(c.ProxyNodes)
	if err != nil {
		return a, fmt.Errorf("--proxy-nodes: %w; write a selector such as role=edge", err)
	}
	listeners := [][2]string{{"--health-address", c.HealthAddress}, {"--proxy-metrics-address", c.ProxyMetricsAddress}}
	for _, listener := range listeners {
		flag, address := listener[0], listener[1]
		if address == "" {
			continue
		}
		_, text, _ := net.SplitHostPort(address) // A failure leaves no port.
		port, err := strconv.ParseUint(text, 10, 16)
		if err != nil {
			return a, fmt.Errorf("%s: %q has no port number; write it like :10670", flag, address)
		}
		a.ownPorts = append(a.ownPorts, uint16(port))
	}
	for _, text := range c.MetricsClients {
		prefix, err := network.ParsePrefix(text)
		if err != nil {
			return a, fmt.Errorf("--metrics-clients: %w", err)
		}
		a.metricsClients = append(a.metricsClients, prefix)
	}
	return a, nil
}
