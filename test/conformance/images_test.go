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

	"github.com/weftnet/weft/test/lab"
	"github.com/weftnet/weft/test/lab/image"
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

// importImage gives the nodes an image under each of the suite's names for it.
// program is at every one of paths, and the first is the entry point.
func importImage(ctx context.Context, suiteName, program string, paths ...string) error {
	l, err := lab.Open()
	if err != nil {
		return err
	}
	names, err := imageNames(suiteName)
	if err != nil {
		return err
	}
	work, err := os.MkdirTemp(lab.Dir, "conformance")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }() // It goes with the lab in any case.
	files := map[string]string{}
	for _, path := range paths {
		files[path] = program
	}
	layer, err := image.Files(filepath.Join(work, "layer"), files)
	if err != nil {
		return err
	}
	var images []image.Image
	for _, name := range names {
		images = append(images, image.Image{Name: name, Layers: []image.Layer{layer}, Entrypoint: paths[:1]})
	}
	archive := filepath.Join(work, "images.tar")
	if err := image.Write(archive, images...); err != nil {
		return err
	}
	return l.Import(ctx, archive)
}

// importGatewayImages imports the programs that the Gateway tests run.
func importGatewayImages(ctx context.Context) error {
	source, err := lab.FindSource()
	if err != nil {
		return err
	}
	if _, err := lab.Output(exec.CommandContext(ctx, filepath.Join(source.Root, "hack/tools.sh"), "conformance")); err != nil {
		return err
	}
	for _, name := range []string{"echo-basic", "coredns"} {
		if err := importImage(ctx, name, filepath.Join(source.Tools, "bin", name), "/"+name); err != nil {
			return err
		}
	}
	return nil
}

// importMeshImage builds and imports the server and client that the mesh tests run.
func importMeshImage(t *testing.T) {
	program := filepath.Join(t.TempDir(), "echo")
	build := exec.CommandContext(t.Context(), "go", "build", "-o", program, "./echo")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if _, err := lab.Output(build); err != nil {
		t.Fatal(err)
	}
	if err := importImage(t.Context(), "echo-advanced", program, "/usr/bin/echo", "/usr/bin/client"); err != nil {
		t.Fatal(err)
	}
}
