package release

import (
	"debug/elf"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/weftnet/weft/test/testenv"
)

const (
	version    = "v1.2.3"
	prefix     = "weft-" + version
	repository = "registry.example.com:5000/team/weft"
	image      = repository + ":" + version
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// run runs a command as from a new shell: the variables of a make above this test do not reach it.
func run(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir = dir
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return strings.HasPrefix(name, "MAKE") || strings.HasPrefix(name, "GIT_") || name == "VERSION"
	})
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", strings.Join(args, " "), err, out, &stderr)
	}
	return string(out)
}

// publish makes a repository of the checkout's files as they are now, and returns its URL.
func publish(t *testing.T) string {
	origin := t.TempDir()
	run(t, origin, "git", "init", "--bare")
	for _, args := range [][]string{{"add", "--all"}, {"commit", "--no-verify", "--no-gpg-sign", "--message", "Release"}, {"tag", "--no-sign", version}} {
		run(t, "../../..", append([]string{"git", "--git-dir", origin, "--work-tree", ".", "-c", "user.name=test", "-c", "user.email=test@weft.test"}, args...)...)
	}
	return "file://" + origin
}

func TestRelease(t *testing.T) {
	testenv.Slow(t)
	work := t.TempDir()
	checkout, release := filepath.Join(work, prefix), filepath.Join(work, "release")
	run(t, work, "git", "clone", publish(t), checkout)
	// Trimmed paths would compile every dependency anew.
	run(t, checkout, "make", "release", "REPOSITORY="+repository, "TRIMPATH=false")
	must(t, os.Rename(checkout+"/bin/release", release))
	must(t, os.RemoveAll(checkout))

	t.Run("checksums", func(t *testing.T) {
		files, err := os.ReadDir(release)
		must(t, err)
		if out := run(t, release, "sha256sum", "--check", "--strict", "SHA256SUMS"); strings.Count(out, ": OK\n") != len(files)-1 {
			t.Errorf("of %d files, the checksums cover:\n%s", len(files), out)
		}
	})
	for arch, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		t.Run("static for "+arch, func(t *testing.T) {
			dir := t.TempDir()
			run(t, dir, "tar", "-xzf", filepath.Join(release, prefix+"-linux-"+arch+".tar.gz"))
			checkStatic(t, dir, machine)
		})
	}
	t.Run("binaries and image", func(t *testing.T) {
		dir := t.TempDir()
		run(t, dir, "tar", "-xzf", filepath.Join(release, prefix+"-linux-"+runtime.GOARCH+".tar.gz"))
		useBinaries(t, dir)
		checkImage(t, filepath.Join(release, prefix+"-image-"+runtime.GOARCH+".tar"), dir)
	})
	t.Run("chart", func(t *testing.T) { checkChart(t, release) })
	t.Run("manifest", func(t *testing.T) { checkManifest(t, release) })
	// It unpacks where the clone was, so Go's cache serves it.
	t.Run("source", func(t *testing.T) {
		run(t, work, "tar", "-xzf", filepath.Join(release, prefix+"-source.tar.gz"))
		run(t, checkout, "make", "build")
		dir := filepath.Join(work, "installed")
		must(t, os.Rename(checkout+"/bin", dir))
		must(t, os.RemoveAll(checkout))
		useBinaries(t, dir)
	})
}

func checkStatic(t *testing.T, dir string, machine elf.Machine) {
	for _, name := range []string{"weft", "weft-cni"} {
		binary, err := elf.Open(filepath.Join(dir, name))
		must(t, err)
		if binary.Machine != machine || slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
			t.Errorf("%s is not a static binary for %v", name, machine)
		}
		must(t, binary.Close())
	}
}

func useBinaries(t *testing.T, dir string) {
	must(t, os.CopyFS(dir+"/manifests", os.DirFS("../../../examples")))
	for command, want := range map[string]string{
		"./weft version":                         version + " (",
		"./weft check -f manifests/tenants.yaml": "Vpc/red: ok",
		"./weft http explain -f manifests/standalone http://localhost:8080/": "302, redirected",
		"echo '{}' | CNI_COMMAND=VERSION ./weft-cni":                         "supportedVersions",
	} {
		if out := run(t, dir, "sh", "-c", "export WEFT_SOCKET=$PWD/absent.sock; "+command); !strings.Contains(out, want) {
			t.Errorf("%s does not print %q:\n%s", command, want, out)
		}
	}
}

// checkImage expects the chart's image name, and the binaries in dir.
func checkImage(t *testing.T, archive, dir string) {
	var images []struct{ RepoTags, Layers []string }
	must(t, json.Unmarshal([]byte(run(t, dir, "tar", "-xOf", archive, "manifest.json")), &images))
	if len(images) != 1 || !slices.Equal(images[0].RepoTags, []string{image}) {
		t.Fatalf("the archive holds %+v", images)
	}
	layers := images[0].Layers
	run(t, dir, append([]string{"tar", "-xf", archive}, layers...)...)
	run(t, dir, "tar", "-tf", layers[0], "usr/bin/ovn-controller")
	run(t, dir, "tar", "-xf", layers[len(layers)-1])
	run(t, dir, "sh", "-c", "cmp weft usr/bin/weft && cmp weft-cni usr/bin/weft-cni")
}
