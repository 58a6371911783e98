package testenv

import (
	"os"
	"testing"
)

// Generated fails unless the file holds want. Under `make generate` it writes the file instead.
func Generated(t testing.TB, path, want string) {
	t.Helper()
	if os.Getenv("WEFT_GENERATE") == "1" {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	have, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if string(have) != want {
		t.Errorf("%s is stale; run 'make generate'", path)
	}
}
