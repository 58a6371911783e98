package node

import (
	"context"
	"errors"
	"net"
	"strings"
	"syscall"
)

// nodeNetworkProbe returns a test of whether the node network works. It connects to
// a southbound database on another host, which a takeover needs in any case.
func nodeNetworkProbe(southbound string) func(context.Context) error {
	var addresses []string
	for endpoint := range strings.SplitSeq(southbound, ",") {
		if scheme, address, _ := strings.Cut(strings.TrimSpace(endpoint), ":"); scheme == "tcp" || scheme == "ssl" {
			addresses = append(addresses, address)
		}
	}
	return func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		results := make(chan error, len(addresses))
		for _, address := range addresses {
			go func() { results <- reachRemote(ctx, address) }()
		}
		// If the only database is on this node, the node cannot be cut off from it, and the test passes.
		var failure error
		for range addresses {
			switch err := <-results; {
			case err == nil:
				return nil
			case !errors.Is(err, errLocal):
				failure = err
			}
		}
		return failure
	}
}

var errLocal = errors.New("the address is this node's own")

func reachRemote(ctx context.Context, address string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if errors.Is(err, syscall.ECONNREFUSED) { // a refusal has crossed the network too
		return nil
	}
	if err != nil {
		return err
	}
	defer conn.Close()
	local, _, _ := net.SplitHostPort(conn.LocalAddr().String())
	if remote, _, _ := net.SplitHostPort(conn.RemoteAddr().String()); remote == local {
		return errLocal
	}
	return nil
}
