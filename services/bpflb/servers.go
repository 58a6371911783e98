package bpflb

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"runtime"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
)

// Server is a socket on which one of the node's own processes waits for clients.
type Server struct {
	Protocol corev1.Protocol
	Address  netip.AddrPort
}

// serves reports whether a hostPort at an address would take s's clients. The unspecified address stands for all of own.
func (s Server) serves(at netip.AddrPort, own []netip.Addr) bool {
	bound := s.Address.Addr()
	switch {
	case s.Address.Port() != at.Port():
		return false
	// Such a socket takes IPv4 too, unless it has asked not to.
	case bound == netip.IPv6Unspecified():
		return true
	case bound.Is4() != at.Addr().Is4():
		return false
	}
	own = append(slices.Clip(own), netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback())
	return bound.IsUnspecified() || bound == at.Addr() || at.Addr().IsUnspecified() && slices.Contains(own, bound)
}

const (
	// serversAge is how long a list of the servers is used, unless a pod starts.
	serversAge = 5 * time.Second
	// serverMemory keeps a waiting pod from taking the port of a server that restarts.
	serverMemory = time.Minute
)

// nodeServers knows which of the ports that pods ask for belong to the node's own processes.
type nodeServers struct {
	list    func() ([]Server, error)
	servers []Server
	listed  time.Time
	// seen says when each such port last had its server.
	seen map[Server]time.Time
}

// hold reports whether a port is theirs. It is if that cannot be found out.
func (n *nodeServers) hold(port Server, own []netip.Addr) (bool, error) {
	if time.Since(n.listed) > serversAge {
		servers, err := n.list()
		if err != nil {
			return true, fmt.Errorf("list the node's own servers: %w", err)
		}
		n.servers, n.listed = servers, time.Now()
		maps.DeleteFunc(n.seen, func(_ Server, at time.Time) bool { return time.Since(at) > serverMemory })
	}
	if slices.ContainsFunc(n.servers, func(s Server) bool { return s.Protocol == port.Protocol && s.serves(port.Address, own) }) {
		n.seen[port] = n.listed
	}
	_, held := n.seen[port]
	return held, nil
}

// ListServers returns those of the calling process's network namespace. It walks all of the kernel's sockets.
//
//nolint:staticcheck // sock_diag is faster, but needs modules that a node may lack.
func ListServers() (servers []Server, _ error) {
	// /proc/net is the main thread's, which another goroutine may have taken into a pod.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	proc, err := procfs.NewFS("/proc/thread-self")
	if err != nil {
		return nil, err
	}
	tcp, tcpErr := proc.NetTCP()
	tcp6, tcp6Err := proc.NetTCP6()
	udp, udpErr := proc.NetUDP()
	udp6, udp6Err := proc.NetUDP6()
	add := func(protocol corev1.Protocol, state uint64, sockets procfs.NetIPSocket) {
		for _, socket := range sockets {
			if addr, ok := netip.AddrFromSlice(socket.LocalAddr); ok && socket.St == state {
				servers = append(servers, Server{protocol, netip.AddrPortFrom(addr.Unmap(), uint16(socket.LocalPort))})
			}
		}
	}
	add(corev1.ProtocolTCP, unix.BPF_TCP_LISTEN, procfs.NetIPSocket(append(tcp, tcp6...)))
	// That is the state of a UDP socket with no peer.
	add(corev1.ProtocolUDP, unix.BPF_TCP_CLOSE, procfs.NetIPSocket(append(udp, udp6...)))
	if errors.Is(tcp6Err, fs.ErrNotExist) {
		return servers, errors.Join(tcpErr, udpErr) // The kernel has no IPv6.
	}
	return servers, errors.Join(tcpErr, tcp6Err, udpErr, udp6Err)
}
