package e2e

import (
	"flag"
	"testing"
)

// TestMain runs more tests at once than a small machine has cores, since they mostly wait.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	m.Run()
}
