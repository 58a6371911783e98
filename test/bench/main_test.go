package bench

import (
	"os"
	"testing"
)

// TestMain lets the benchmarks run this program again, as a backend or as a client.
func TestMain(m *testing.M) {
	playNeighbour()
	playBackend()
	os.Exit(m.Run())
}
