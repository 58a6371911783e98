package testenv

import (
	"os"
	"path/filepath"
	"testing"
)

// Corpus returns a path in the collection of other projects' manifests and CRDs.
// That is kept outside the checkout, and without it the test is skipped.
func Corpus(t testing.TB, name string) string {
	t.Helper()
	dir, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	for dir != "/" && !exists(filepath.Join(dir, "go.mod")) {
		dir = filepath.Dir(dir)
	}
	corpus := filepath.Join(filepath.Dir(dir), "shared", "corpus")
	if !exists(corpus) {
		t.Skip("other projects' manifests are not at", corpus)
	}
	return filepath.Join(corpus, name)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
