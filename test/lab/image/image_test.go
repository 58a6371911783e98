package image

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// build writes two images that share a layer, from a tree with the given age and permissions.
func build(t *testing.T, modified time.Time, mode os.FileMode) []byte {
	t.Helper()
	dir := t.TempDir()
	root, program := filepath.Join(dir, "root"), filepath.Join(dir, "root/usr/bin/program")
	must(t, os.MkdirAll(filepath.Dir(program), mode), os.WriteFile(program, []byte("code"), mode),
		os.Symlink("usr/bin", filepath.Join(root, "bin")), os.Chtimes(program, modified, modified))
	base, baseErr := Tree(root)
	top, topErr := Files(filepath.Join(dir, "top"), map[string]string{"/copy": program})
	archive := filepath.Join(dir, "image.tar")
	must(t, baseErr, topErr, Write(archive, Image{Name: "a.test/a:1", Layers: []Layer{base}}, Image{Name: "a.test/b:1", Layers: []Layer{base, top}}))
	data, err := os.ReadFile(archive)
	must(t, err)
	return data
}

func entries(t *testing.T, data []byte) (map[string][]byte, map[string]*tar.Header) {
	t.Helper()
	contents, headers := map[string][]byte{}, map[string]*tar.Header{}
	for r := tar.NewReader(bytes.NewReader(data)); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return contents, headers
		}
		must(t, err)
		if headers[header.Name] != nil {
			t.Errorf("%s is stored twice", header.Name)
		}
		headers[header.Name] = header
		contents[header.Name], err = io.ReadAll(r)
		must(t, err)
	}
}

func TestArchiveIgnoresTimesAndUmask(t *testing.T) {
	if !bytes.Equal(build(t, time.Now(), 0o755), build(t, time.Unix(1e9, 0), 0o700)) {
		t.Error("the archives differ")
	}
}

func TestArchiveHoldsWhatItsManifestsName(t *testing.T) {
	files, _ := entries(t, build(t, time.Now(), 0o700))
	for name, content := range files {
		if sum, ok := strings.CutPrefix(name, "blobs/sha256/"); ok && sum != fmt.Sprintf("%x", sha256.Sum256(content)) {
			t.Errorf("%s has another digest", name)
		}
	}
	var top index
	var second manifest
	must(t, json.Unmarshal(files["index.json"], &top))
	must(t, json.Unmarshal(files[top.Manifests[1].path()], &second))
	_, base := entries(t, files[second.Layers[0].path()])
	if base["bin"].Linkname != "usr/bin" || base["usr/bin/program"].Mode != 0o755 {
		t.Errorf("the base layer has %+v and %+v", base["bin"], base["usr/bin/program"])
	}
	if upper, _ := entries(t, files[second.Layers[1].path()]); string(upper["copy"]) != "code" {
		t.Errorf("the top layer holds %q", upper)
	}
}
