package lab

import (
	"context"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/weftnet/weft/test/lab/image"
)

const (
	// WeftImage is the chart's default image.
	WeftImage = Repository + ":dev"
	// ToolboxImage has a shell, curl, ping, ip, iperf3, socat and busybox. With no arguments it waits.
	ToolboxImage = "weft.test/toolbox"

	weftArchive = Dir + "/weft.tar"
	baseArchive = Dir + "/base.tar"
)

// WriteBaseImages writes the pause, toolbox and CoreDNS images to an archive, and its layers beside it.
func WriteBaseImages(tools, archive string) error {
	dir := filepath.Dir(archive)
	toolbox, err := image.Tree(filepath.Join(tools, "debian/toolbox"))
	if err != nil {
		return err
	}
	coredns, err := image.Files(dir+"/coredns.layer", map[string]string{"/coredns": filepath.Join(tools, "bin/coredns")})
	if err != nil {
		return err
	}
	pause, err := pauseImage(tools, dir)
	if err != nil {
		return err
	}
	return image.Write(archive,
		pause,
		image.Image{Name: ToolboxImage + ":latest", Layers: []image.Layer{toolbox}, Cmd: []string{"catatonit", "-P"}},
		image.Image{Name: "weft.test/coredns:latest", Layers: []image.Layer{coredns}, Entrypoint: []string{"/coredns"}},
	)
}

func pauseImage(tools, dir string) (image.Image, error) {
	layer, err := image.Files(dir+"/pause.layer", map[string]string{"/catatonit": filepath.Join(tools, "debian/toolbox/usr/bin/catatonit")})
	return image.Image{Name: "weft.test/pause:latest", Layers: []image.Layer{layer}, Entrypoint: []string{"/catatonit", "-P"}}, err
}

// Import loads an image archive on every node that is running. The hosts
// cannot see archives under /run, /var/log or /var/lib, other than in Dir.
func (l *Lab) Import(ctx context.Context, archive string) error {
	return each(Nodes, func(node Host) error {
		if !node.Running() {
			return nil
		}
		return l.importImages(ctx, node, archive)
	})
}

func (l *Lab) importImages(ctx context.Context, h Host, archives ...string) error {
	ctr := func(args ...string) (string, error) {
		return Output(l.Command(ctx, h, append([]string{"ctr", "--connect-timeout", "2m", "--namespace", "k8s.io", "images"}, args...)...))
	}
	for _, archive := range archives {
		if _, err := ctr("import", archive); err != nil {
			return err
		}
	}
	listing, err := ctr("list")
	if stale := untagged(listing); err == nil && len(stale) > 0 {
		_, err = ctr(append([]string{"remove"}, stale...)...)
	}
	return err
}

// untagged picks from `ctr images list` the images that have lost their name to a newer one.
func untagged(listing string) []string {
	const nameField, digestField = 0, 2
	byID, named := map[string]string{}, map[string]bool{}
	for line := range strings.Lines(listing) {
		switch fields := strings.Fields(line); {
		case len(fields) <= digestField:
		case strings.HasPrefix(fields[nameField], "sha256:"):
			byID[fields[nameField]] = fields[digestField]
		default:
			named[fields[digestField]] = true
		}
	}
	var stale []string
	for id, digest := range byID {
		if !named[digest] {
			stale = append(stale, id)
		}
	}
	return stale
}

// each runs f for all the hosts at once.
func each(hosts []Host, f func(Host) error) error {
	var group errgroup.Group
	for _, h := range hosts {
		group.Go(func() error { return f(h) })
	}
	return group.Wait()
}
