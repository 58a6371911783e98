package conformance

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"sigs.k8s.io/gateway-api/conformance"

	"github.com/weftnet/weft/internal/image"
	"github.com/weftnet/weft/test/lab"
)

// imageNames returns every name by which the suite's manifests ask for a program's image.
func imageNames(program string) ([]string, error) {
	mention := regexp.MustCompile(`image: (\S+/` + regexp.QuoteMeta(program) + `:\S+)`)
	var names []string
	err := fs.WalkDir(conformance.Manifests, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(entry.Name()) != ".yaml" {
			return err
		}
		manifest, err := conformance.Manifests.ReadFile(path)
		for _, match := range mention.FindAllSubmatch(manifest, -1) {
			names = append(names, string(match[1]))
		}
		return err
	})
	if err == nil && len(names) == 0 {
		err = fmt.Errorf("the suite's manifests name no image of %s", program)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// importImages gives the nodes the suite's images, under the names in its manifests.
func importImages(ctx context.Context) error {
	l, err := lab.Open()
	if err != nil {
		return err
	}
	source, err := lab.FindSource()
	if err != nil {
		return err
	}
	if _, err := lab.Output(exec.CommandContext(ctx, filepath.Join(source.Root, "hack/tools.sh"), "conformance")); err != nil {
		return err
	}
	work, err := os.MkdirTemp(lab.Dir, "conformance")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }() // It goes with the lab in any case.
	var images []image.Image
	for _, program := range []string{"echo-basic", "coredns"} {
		names, err := imageNames(program)
		if err != nil {
			return err
		}
		layer, err := image.Files(filepath.Join(work, program), map[string]string{"/" + program: filepath.Join(source.Tools, "bin", program)})
		if err != nil {
			return err
		}
		for _, name := range names {
			images = append(images, image.Image{Name: name, Layers: []image.Layer{layer}, Entrypoint: []string{"/" + program}})
		}
	}
	archive := filepath.Join(work, "images.tar")
	if err := image.Write(archive, images...); err != nil {
		return err
	}
	return l.Import(ctx, archive)
}

func importEcho(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	l, err := lab.Open()
	must(err)
	work, err := os.MkdirTemp(lab.Dir, "conformance")
	must(err)
	defer func() { _ = os.RemoveAll(work) }() // It goes with the lab in any case.
	program, archive := filepath.Join(work, "echo"), filepath.Join(work, "images.tar")
	build := exec.CommandContext(t.Context(), "go", "build", "-o", program, "./echo")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	_, err = lab.Output(build)
	must(err)
	layer, err := image.Files(filepath.Join(work, "layer"), map[string]string{"/usr/bin/echo": program, "/usr/bin/client": program})
	must(err)
	names, err := imageNames("echo-advanced")
	must(err)
	var images []image.Image
	for _, name := range names {
		images = append(images, image.Image{Name: name, Layers: []image.Layer{layer}, Entrypoint: []string{"/usr/bin/echo"}})
	}
	must(image.Write(archive, images...))
	must(l.Import(t.Context(), archive))
}
