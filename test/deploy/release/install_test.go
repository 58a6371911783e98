package release

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/weftnet/weft/ovn/ovntest"
	"github.com/weftnet/weft/test/testenv"
)

const (
	chart = prefix + "-chart.tgz"
	// values are those that docs/install.md puts into install.yaml.
	values = "apiServer.host=10.0.0.2,ovn.central.nodes[0].name=cp1,ovn.central.nodes[0].address=10.0.0.2"
)

var (
	imageField = regexp.MustCompile(`(?m)^ +image: "(.*)"$`)
	manualsSed = regexp.MustCompile(`(?m)^sed .* install.yaml`)
	// Comments, and the digest of the values in a Job's name.
	incidental = regexp.MustCompile(`(?m)^#.*\n|weft-setup-[0-9a-f]{10}`)
)

func render(t *testing.T, dir, chart, values string) string {
	return run(t, dir, testenv.Program("helm"), "template", "weft", chart, "--namespace", "kube-system", "--set", values)
}

// ovnImage returns the name that the release gives for OVN's image, once its archive has shown the same.
func ovnImage(t *testing.T, release string) string {
	name := strings.TrimSpace(run(t, release, "cat", "ovn-image.txt"))
	manifest := run(t, release, "tar", "-xOf", prefix+"-ovn-image-"+runtime.GOARCH+".tar", "manifest.json")
	if !strings.HasPrefix(name, repository+":ovn-") || strings.Contains(name, version) || !strings.Contains(manifest, `"`+name+`"`) {
		t.Errorf("OVN's image is called %s, and its archive holds %s", name, manifest)
	}
	return name
}

func checkChart(t *testing.T, release string) {
	used := map[string]bool{}
	for _, field := range imageField.FindAllStringSubmatch(render(t, release, chart, values), -1) {
		used[field[1]] = true
	}
	if len(used) != 2 || !used[image] || !used[ovnImage(t, release)] {
		t.Errorf("by default the pods run %v", used)
	}
	misspelt := exec.CommandContext(t.Context(), testenv.Program("helm"), "template", filepath.Join(release, chart), "--set", values+",fastpath=false")
	if out, err := misspelt.CombinedOutput(); err == nil || !strings.Contains(string(out), "fastpath") {
		t.Errorf("the schema let a misspelt value pass: %v", err)
	}
}

// The manifest, filled in by the manual's own command, is what Helm would install.
func checkManifest(t *testing.T, release string) {
	manual, err := os.ReadFile("../../../docs/install.md")
	must(t, err)
	got := run(t, release, "sh", "-c", string(manualsSed.Find(manual)))
	want := render(t, release, chart, values)
	if diff := cmp.Diff(incidental.ReplaceAllString(want, ""), incidental.ReplaceAllString(got, "")); diff != "" {
		t.Error(diff)
	}
	if strings.Contains(got, "\nkind: Secret\n") || !strings.Contains(got, "\nkind: ValidatingAdmissionPolicy\n") {
		t.Error("it should have the admission policy, and no Secret")
	}
	secrets := run(t, release, "./certificates.sh")
	for _, name := range regexp.MustCompile(`secretName: ([\w-]+)`).FindAllStringSubmatch(got, -1) {
		if !strings.Contains(secrets, "name: "+name[1]+"\n") {
			t.Errorf("certificates.sh does not make %s", name[1])
		}
	}
	crds, err := filepath.Glob("../../../deploy/chart/crds/*")
	must(t, err)
	all, err := os.ReadFile(filepath.Join(release, "crds.yaml"))
	must(t, err)
	if count := strings.Count(string(all), "\nkind: CustomResourceDefinition\n"); count != len(crds) {
		t.Errorf("crds.yaml has %d of %d CRDs", count, len(crds))
	}
}

// certificates runs the script, and returns for each Secret the flags that make OVN's programs use it.
func certificates(t *testing.T) map[string][]string {
	flags := map[string][]string{}
	for _, document := range strings.Split(run(t, ".", "../../../deploy/certificates.sh"), "---\n")[1:] {
		var secret corev1.Secret
		must(t, yaml.UnmarshalStrict([]byte(document), &secret))
		dir, name := t.TempDir(), strings.TrimPrefix(secret.Name, "weft-ovn-")
		for file, data := range secret.Data {
			must(t, os.WriteFile(filepath.Join(dir, file), data, 0o600))
		}
		flags[name] = []string{"-p", dir + "/tls.key", "-c", dir + "/tls.crt", "-C", dir + "/ca.crt"}
	}
	return flags
}

func TestCertificatesOpenOnlyTheirDatabases(t *testing.T) {
	ovn, ours := ovntest.Start(t, ovntest.Newest), certificates(t)
	// It trusts these databases, so that the refusal is theirs.
	ours["another cluster's leader"] = append(certificates(t)["leader"][:4], ours["leader"][4:]...)
	for database, admits := range map[string]map[string]bool{
		"northbound": {"northbound": true, "leader": true, "node": false, "another cluster's leader": false},
		"southbound": {"northbound": true, "leader": true, "node": true, "another cluster's leader": false},
	} {
		file := filepath.Join(ovn.Dir, database+".db")
		ovn.Run("ovsdb-tool", "create", file, filepath.Join(testenv.Tools(), "ovn", ovntest.Newest, "share/ovn-nb.ovsschema"))
		server := ovn.Daemon(database, "ovsdb-server", append(ours[database], "--remote=pssl:0:127.0.0.1", file)...)
		ovn.Run("ovn-appctl", "-t", server.Control, "version") // It answers once it listens.
		port := regexp.MustCompile(`listening on port (\d+)`).FindStringSubmatch(server.Log())
		if port == nil {
			t.Fatalf("the %s database does not listen", database)
		}
		for client, want := range admits {
			out, err := ovn.Command(t.Context(), "ovsdb-client", append(ours[client], "--timeout=60", "list-dbs", "ssl:127.0.0.1:"+port[1])...).CombinedOutput()
			if (err == nil) != want {
				t.Errorf("%s at the %s database: %v\n%s", client, database, err, out)
			}
		}
	}
}
