package e2e

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"

	corev1 "k8s.io/api/core/v1"
)

// A serviceOutcome probes one address and says how the result differs from what it stands for.
type serviceOutcome func(probe func() (Reply, error)) error

// servedBy wants every one of the pods to answer, and nobody else.
func servedBy(pods ...*Pod) serviceOutcome {
	// An unwanted backend has a 1 in 256 chance to go unseen, in each of a check's many calls.
	const fewest, most = 8, 64
	return func(probe func() (Reply, error)) error {
		seen := map[string]bool{}
		for n := 0; n < fewest || len(seen) < len(pods); n++ {
			reply, err := probe()
			switch {
			case err != nil:
				return fmt.Errorf("probe %d: %w", n, err)
			case !slices.ContainsFunc(pods, func(p *Pod) bool { return p.Name == reply.Server }):
				return fmt.Errorf("%s answered", reply.Server)
			case n == most:
				return fmt.Errorf("only %v answered", slices.Sorted(maps.Keys(seen)))
			}
			seen[reply.Server] = true
		}
		return nil
	}
}

// seeing also wants the servers to see the client's own address.
func (o serviceOutcome) seeing(client Place) serviceOutcome {
	return func(probe func() (Reply, error)) error {
		return o(func() (Reply, error) {
			reply, err := probe()
			if err == nil && !slices.Contains(client.Addresses(), reply.Client) {
				err = fmt.Errorf("%s saw the source %s", reply.Server, reply.Client)
			}
			return reply, err
		})
	}
}

// failingWith wants two probes in a row to fail with cause, or in any way if that is nil.
func failingWith(cause func(error) bool) serviceOutcome {
	return func(probe func() (Reply, error)) error {
		for range 2 {
			if reply, err := probe(); err == nil {
				return fmt.Errorf("%s answered", reply.Server)
			} else if cause != nil && !cause(err) {
				return fmt.Errorf("the wrong failure: %w", err)
			}
		}
		return nil
	}
}

var (
	callRefused = failingWith(func(err error) bool { return errors.Is(err, syscall.ECONNREFUSED) })
	// A node's firewall tells a local sender of a dropped datagram with EPERM.
	callDropped   = failingWith(func(err error) bool { return os.IsTimeout(err) || errors.Is(err, syscall.EPERM) })
	callUnreached = failingWith(nil)
)

// serviceCalls are expectations that are awaited together, so that one failure names all that do not hold.
type serviceCalls []func() error

// add expects an outcome from each client at each address, over TCP and UDP.
func (calls *serviceCalls) add(what string, want serviceOutcome, addresses []netip.AddrPort, clients ...Place) {
	if len(addresses) == 0 {
		*calls = append(*calls, func() error { return fmt.Errorf("%s: there is no address to call", what) })
	}
	for _, from := range clients {
		for _, to := range addresses {
			for _, network := range []string{"tcp", "udp"} {
				*calls = append(*calls, func() error {
					if err := want(func() (Reply, error) { return from.Probe(network, to.Addr(), to.Port()) }); err != nil {
						return fmt.Errorf("%s: %s to %s %s: %w", what, from.Name, network, to, err)
					}
					return nil
				})
			}
		}
	}
}

// await waits until each expectation has held, and empties the list.
func (calls *serviceCalls) await(c *Cluster) {
	c.T.Helper()
	c.Eventually("calls to Services", func() error {
		failures := make([]error, len(*calls))
		var running sync.WaitGroup
		for i, call := range *calls {
			running.Go(func() {
				failures[i] = call()
				if failures[i] == nil {
					(*calls)[i] = nil
				}
			})
		}
		running.Wait()
		*calls = slices.DeleteFunc(*calls, func(call func() error) bool { return call == nil })
		return errors.Join(failures...)
	})
}

// awaitCalls is add and await, for one expectation.
func awaitCalls(c *Cluster, what string, want serviceOutcome, addresses []netip.AddrPort, clients ...Place) {
	c.T.Helper()
	var calls serviceCalls
	calls.add(what, want, addresses, clients...)
	calls.await(c)
}

func withPort(port int32, addrs ...netip.Addr) (addresses []netip.AddrPort) {
	for _, addr := range addrs {
		addresses = append(addresses, netip.AddrPortFrom(addr, uint16(port)))
	}
	return addresses
}

func atServicePort(s *corev1.Service, texts []string) (addresses []netip.AddrPort) {
	for _, text := range texts {
		addresses = append(addresses, withPort(s.Spec.Ports[0].Port, netip.MustParseAddr(text))...)
	}
	return addresses
}

func clusterIPsOf(s *corev1.Service) []netip.AddrPort  { return atServicePort(s, s.Spec.ClusterIPs) }
func externalIPsOf(s *corev1.Service) []netip.AddrPort { return atServicePort(s, s.Spec.ExternalIPs) }

func nodePortsOf(s *corev1.Service, nodes ...Place) (addresses []netip.AddrPort) {
	for _, node := range nodes {
		addresses = append(addresses, withPort(s.Spec.Ports[0].NodePort, node.Addresses()...)...)
	}
	return addresses
}

func ingressOf(c *Cluster, s *corev1.Service) []netip.AddrPort {
	c.T.Helper()
	return withPort(s.Spec.Ports[0].Port, balancerAddresses(c, s)...)
}
