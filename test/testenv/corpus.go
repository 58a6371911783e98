package testenv

import (
	"os"
	"path/filepath"
	"testing"
)

// Corpus returns a path in the collection of other projects' manifests and CRDs, which is kept outside
// the checkout. The test is skipped unless WEFT_CORPUS names the collection's folder.
func Corpus(t testing.TB, name string) string {
	t.Helper()
	corpus := os.Getenv("WEFT_CORPUS")
	if corpus == "" {
		t.Skip("reads other projects' manifests, and WEFT_CORPUS is not set")
	}
	// Each package's tests run in its own folder.
	if !filepath.IsAbs(corpus) {
		t.Fatalf("WEFT_CORPUS is %q; give an absolute path", corpus)
	}
	path := filepath.Join(corpus, name)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("WEFT_CORPUS: %v; correct it or unset it", err)
	}
	return path
}
