package e2e

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"os/exec"
	"slices"
	"strconv"

	"github.com/weftnet/weft/test/lab"
)

// Place is a network namespace that a test can act in: a pod's or a host's.
type Place struct {
	// Name is NAMESPACE/POD, or the host's name.
	Name string
	// An address is invalid where the place has none of its family.
	IPv4, IPv6 netip.Addr
	Netns      lab.Netns

	c       *Cluster
	command func(ctx context.Context, args ...string) *exec.Cmd
}

// Host returns a node, lab.Control or lab.Outside.
func (c *Cluster) Host(h lab.Host) Place {
	return Place{
		Name: string(h), IPv4: h.IPv4(), IPv6: h.IPv6(), Netns: h.Netns(), c: c,
		command: func(ctx context.Context, args ...string) *exec.Cmd { return c.Lab.Command(ctx, h, args...) },
	}
}

// In returns the place with its failures and clean-ups bound to a subtest.
func (p Place) In(c *Cluster) Place {
	p.c = c
	return p
}

// Addresses returns the addresses that the place has, IPv4 first.
func (p Place) Addresses() []netip.Addr {
	return slices.DeleteFunc([]netip.Addr{p.IPv4, p.IPv6}, func(a netip.Addr) bool { return !a.IsValid() })
}

// Command returns one of this machine's commands, to run in the place. It is killed when the test ends.
func (p Place) Command(args ...string) *exec.Cmd {
	return p.command(p.c.T.Context(), args...)
}

// Try runs a command to its end and returns what it printed. It works in clean-ups too.
func (p Place) Try(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(p.c.Context(), Patience)
	defer cancel()
	return lab.Output(p.command(ctx, args...))
}

// Run is Try for a command that must succeed.
func (p Place) Run(args ...string) string {
	p.c.T.Helper()
	out, err := p.Try(args...)
	if err != nil {
		p.c.T.Fatalf("in %s: %v\n%s", p.Name, err, out)
	}
	return out
}

// Listen listens for TCP on every address until the test ends.
func (p Place) Listen(port uint16) (listener net.Listener) {
	p.c.T.Helper()
	p.c.Must(p.Netns.Do(func() (err error) {
		listener, err = net.Listen("tcp", ":"+strconv.Itoa(int(port)))
		return err
	}))
	p.c.T.Cleanup(func() { listener.Close() })
	return listener
}

// ListenUDP listens on every address until the test ends.
func (p Place) ListenUDP(port uint16) (conn *net.UDPConn) {
	p.c.T.Helper()
	p.c.Must(p.Netns.Do(func() (err error) {
		conn, err = net.ListenUDP("udp", &net.UDPAddr{Port: int(port)})
		return err
	}))
	p.c.T.Cleanup(func() { conn.Close() })
	return conn
}

// HandleHTTP serves HTTP until the test ends.
func (p Place) HandleHTTP(port uint16, handler http.Handler) {
	p.c.T.Helper()
	server, listener := &http.Server{Handler: handler}, p.Listen(port)
	p.c.T.Cleanup(func() { server.Close() })
	go func() { _ = server.Serve(listener) }()
}

// HTTPClient connects from the place, and follows no redirect. URLs must hold addresses, not names.
func (p Place) HTTPClient() *http.Client {
	transport := &http.Transport{DialContext: p.Netns.DialContext, DisableCompression: true}
	p.c.T.Cleanup(transport.CloseIdleConnections)
	return &http.Client{
		Transport: transport, Timeout: Patience / 4,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}
