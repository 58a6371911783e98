package nodes

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/weftnet/weft/test/lab"
	"github.com/weftnet/weft/test/testenv"
)

// disks are what every node starts with, besides its root and its kernel.
type disks struct {
	// images is /var/lib/containerd, which stands in for a registry.
	images string
	// programs is /opt/release.
	programs string
}

// makeDisks unpacks the release's images here, which would take minutes under emulation.
func makeDisks(t *testing.T, r release) disks {
	t.Helper()
	dir := t.TempDir()
	base, root, socket := filepath.Join(dir, "base.tar"), filepath.Join(dir, "containerd"), filepath.Join(dir, "containerd.sock")
	must(t, lab.WriteBaseImages(testenv.Tools(), base))
	archives, err := filepath.Glob(filepath.Join(r.dir, "*image*.tar"))
	must(t, err)

	config := filepath.Join(dir, "containerd.toml")
	must(t, os.WriteFile(config, []byte(`version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]`), 0o600))
	stop := start(t, filepath.Join(dir, "log"), "containerd", "--config", config, "--root", root, "--state", filepath.Join(dir, "state"), "--address", socket)
	ctr := []string{"ctr", "--address", socket, "--namespace", "k8s.io"}
	expect(t, "Server", append(ctr, "version")...)
	for _, archive := range append(archives, base) {
		run(t, append(ctr, "images", "import", archive)...)
	}
	stop()

	d := disks{images: filepath.Join(dir, "images.img"), programs: filepath.Join(dir, "programs.img")}
	run(t, "mke2fs", "-q", "-t", "ext4", "-d", root, d.images, "20G")
	run(t, "mke2fs", "-q", "-t", "ext4", "-d", r.programs, d.programs, "1G")
	return d
}
