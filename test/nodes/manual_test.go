package nodes

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
)

// release is what `make release` wrote, under the version and the repository that the manual uses.
type release struct {
	dir string
	// programs holds the unpacked binaries.
	programs string
}

// openRelease also makes `kubectl weft` work.
func openRelease(t *testing.T) release {
	t.Helper()
	dir, err := filepath.Abs("../../bin/release")
	must(t, err)
	r := release{dir: dir, programs: t.TempDir()}
	run(t, "env", "--chdir", dir, "sha256sum", "--check", "SHA256SUMS")
	run(t, "tar", "-xzf", filepath.Join(dir, "weft-v1.0.0-linux-"+runtime.GOARCH+".tar.gz"), "-C", r.programs)
	must(t, os.Symlink("weft", filepath.Join(r.programs, "kubectl-weft")))
	t.Setenv("PATH", r.programs+":"+os.Getenv("PATH"))
	return r
}

// manual returns the first block of code in a language that follows a heading of a page.
func manual(t *testing.T, page, heading, language string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("../../docs", page))
	must(t, err)
	block := regexp.MustCompile(`(?sm)^#+ ` + regexp.QuoteMeta(heading) + "$.*?^```" + language + "\n(.*?)^```").FindSubmatch(text)
	if block == nil {
		t.Fatalf("%s has no %s under %q", page, language, heading)
	}
	return string(block[1])
}

// follow runs the manual's commands in a folder that has the release's chart, and these values.
func (r release) follow(t *testing.T, commands, values string) {
	t.Helper()
	const chart = "weft-v1.0.0-chart.tgz"
	dir := t.TempDir()
	must(t, os.Symlink(filepath.Join(r.dir, chart), filepath.Join(dir, chart)))
	must(t, os.WriteFile(filepath.Join(dir, "values.yaml"), []byte(values), 0o600))
	t.Log(run(t, "env", "--chdir", dir, "bash", "-ec", commands))
}

// install changes only the addresses in the manual's values, and adds a range for Gateways.
func (r release) install(t *testing.T, central *guest) {
	t.Helper()
	ours := strings.NewReplacer("host: 10.0.0.2", "host: "+controlAddress, "cp1", central.name, "10.0.0.2", central.address)
	values := ours.Replace(manual(t, "install.md", "With Helm", "yaml")) + "loadBalancer: {ranges: [172.18.0.128/28]}\n"
	r.follow(t, manual(t, "install.md", "With Helm", "sh"), values)
}

func (r release) uninstall(t *testing.T) {
	t.Helper()
	r.follow(t, manual(t, "uninstalling.md", "Uninstalling", "sh"), "")
}
