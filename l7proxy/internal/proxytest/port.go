package proxytest

import (
	"fmt"
	"math/rand/v2"
	"net"
	"testing"
)

// FreePort reserves a loopback port until the test ends, for a server that cannot be handed a listener.
// It lies below the kernel's ephemeral range, and an abstract socket keeps other tests, in any process, off it.
func FreePort(t testing.TB) int {
	t.Helper()
	for range 1000 {
		port := 20000 + rand.IntN(10000)
		claim, err := net.Listen("unix", fmt.Sprintf("@weft-test-port-%d", port))
		if err != nil {
			continue
		}
		t.Cleanup(func() { claim.Close() })
		if probe, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port)); err == nil && probe.Close() == nil {
			return port
		}
	}
	t.Fatal("no free port")
	return 0
}
