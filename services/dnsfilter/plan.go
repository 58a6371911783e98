// Package dnsfilter stands between pods and the cluster's DNS servers, and shows each VPC only the names that it may use.
//
// eBPF delivers queries to a network namespace, at a port that stands for the client's VPC. The node's proxy
// and its agent both listen there, and the kernel prefers the proxy. Each follows a file that the agent
// writes, so neither needs the other or the API server. The package touches that file's folder,
// sockets in that namespace, and connections to the DNS servers.
package dnsfilter

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/weftnet/weft/internal/linux/jsonfile"
)

// The places on a node.
const (
	Dir       = "/run/weft/dns"
	Namespace = "/run/netns/weft-dns"
)

const (
	planFile   = "plan.json"
	planFormat = 1
)

// Addresses are the filter's own in its namespace: IPv4's, then IPv6's. No pod has either.
var Addresses = []netip.Addr{netip.MustParseAddr("169.254.0.53"), netip.MustParseAddr("100::53:0:0")}

// Plan is all that a node's filters know. Nothing in it may be modified once it has been stored.
type Plan struct {
	Format    int        `json:"format"`
	Listeners []Listener `json:"listeners,omitempty"`
	// LastPort was given out last. Ports are taken in turn, so that one does not soon stand for another VPC.
	LastPort  uint16    `json:"lastPort,omitempty"`
	Directory Directory `json:"directory"`
}

// Listener is one VPC's way to one DNS Service. It has sockets of its own, so a flood fills no other VPC's queue.
type Listener struct {
	Route
	Port uint16 `json:"port"`
	// ClusterIPs are the Service's.
	ClusterIPs []netip.Addr `json:"clusterIPs"`
	// UDP and TCP are the servers to ask.
	UDP []netip.AddrPort `json:"udp,omitempty"`
	TCP []netip.AddrPort `json:"tcp,omitempty"`
}

// Route says whose queries a Listener takes.
type Route struct {
	Vpc       string `json:"vpc"`
	Namespace string `json:"namespace"`
	Service   string `json:"service"`
	// Endpoint is the pod that the queries were taken from as they reached it. It is zero for those taken at the client.
	Endpoint netip.Addr `json:"endpoint,omitzero"`
}

// ReadPlan returns the Plan in dir. The error wraps fs.ErrNotExist if there is none.
func ReadPlan(dir string) (*Plan, error) {
	path := filepath.Join(dir, planFile)
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	plan := new(Plan)
	if err := json.Unmarshal(text, plan); err != nil {
		return nil, fmt.Errorf("decode %s: %w", path, err)
	}
	if plan.Format != planFormat {
		return nil, fmt.Errorf("%s has format %d, and this release reads %d", path, plan.Format, planFormat)
	}
	return plan, nil
}

// Store replaces the Plan in dir, whole or not at all.
func (p Plan) Store(dir string) error {
	p.Format = planFormat
	if err := jsonfile.Write(filepath.Join(dir, planFile), p); err != nil {
		return fmt.Errorf("store the DNS filter's plan: %w", err)
	}
	return nil
}

// Stored reports whether dir has a Plan, even one that cannot be read.
func Stored(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, planFile))
	return err == nil
}
