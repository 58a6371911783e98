package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weftnet/weft/test/lab/image"
)

// OVNReleases lists the releases that an image can carry, the default first.
var OVNReleases = []string{"25.03"}

// Source is a checkout of Weft and what has been built from it.
type Source struct {
	// Root is the top of the checkout.
	Root string
	// Bin holds weft and the CNI plugins.
	Bin string
	// Tools is the folder that hack/tools.sh fills.
	Tools string
}

// FindSource looks for the checkout above the running program, then above the
// working directory. The binaries are those beside the running program.
func FindSource() (Source, error) {
	program, programErr := os.Executable()
	workDir, workErr := os.Getwd()
	tools, toolsErr := toolsDir()
	if err := errors.Join(programErr, workErr, toolsErr); err != nil {
		return Source{}, err
	}
	for _, dir := range []string{filepath.Dir(program), workDir} {
		for ; dir != "/"; dir = filepath.Dir(dir) {
			if exists(filepath.Join(dir, "deploy/chart/Chart.yaml")) {
				return Source{Root: dir, Bin: filepath.Dir(program), Tools: tools}, nil
			}
		}
	}
	return Source{}, errors.New("cannot find deploy/chart; run this in a checkout of Weft")
}

func toolsDir() (string, error) {
	if dir := os.Getenv("WEFT_TOOLS"); dir != "" {
		return filepath.Abs(dir)
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".cache", "weft"), err
}

// installTools installs an OVN release and the named groups of hack/tools.sh.
func (s Source) installTools(ctx context.Context, release string, groups ...string) error {
	if !slices.Contains(OVNReleases, release) {
		return fmt.Errorf("no OVN release %q; choose %s", release, strings.Join(OVNReleases, " or "))
	}
	cmd := exec.CommandContext(ctx, filepath.Join(s.Root, "hack/tools.sh"), append(groups, "ovn-"+release)...)
	cmd.Env = append(os.Environ(), "WEFT_TOOLS="+s.Tools)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stderr, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("install tools: %w", err)
	}
	return nil
}

// WriteImage writes Weft's image to an archive and returns the digest of its binaries.
func (s Source) WriteImage(ctx context.Context, archive, name, release string) (digest string, err error) {
	if err := s.installTools(ctx, release, "image-"+release); err != nil {
		return "", err
	}
	valkey, err := image.Tree(filepath.Join(s.Tools, "ovn", release, "valkey"))
	if err != nil {
		return "", err
	}
	base, err := image.Tree(filepath.Join(s.Tools, "ovn", release, "root"))
	if err != nil {
		return "", err
	}
	layer := archive + ".layer"
	defer func() { err = errors.Join(err, os.RemoveAll(layer)) }()
	top, err := image.Files(layer, map[string]string{
		"/usr/bin/weft":     filepath.Join(s.Bin, "weft"),
		"/usr/bin/weft-cni": filepath.Join(s.Bin, "weft-cni"),
		"/usr/bin/loopback": filepath.Join(s.Bin, "loopback"),
		"/usr/bin/portmap":  filepath.Join(s.Bin, "portmap"),
	})
	if err != nil {
		return "", fmt.Errorf("%w; run 'make build' first", err)
	}
	return top.Digest, image.Write(archive, image.Image{Name: name, Layers: []image.Layer{base, valkey, top}, Entrypoint: []string{"weft"}})
}
