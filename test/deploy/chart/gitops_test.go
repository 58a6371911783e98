package chart

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weftnet/weft/test/lab"
	"github.com/weftnet/weft/test/testenv"
)

func TestRenderingIsRepeatableAndHoldsNoSecret(t *testing.T) {
	for _, values := range everyPod {
		first, err := render(t, values)
		if err != nil {
			t.Fatal(err)
		}
		if second, _ := render(t, values); second != first {
			t.Errorf("%s: two renderings differ", values)
		}
		if strings.Contains(first, "kind: Secret") {
			t.Errorf("%s: there is a Secret", values)
		}
		if !strings.Contains(first, "kind: ValidatingAdmissionPolicy\nmetadata:\n  name: weft-agent\n") {
			t.Errorf("%s: the admission policy is missing", values)
		}
	}
}

// Kubernetes refuses to change a Job, and runs it only once.
func TestSetupJobIsRenamedWithItsWork(t *testing.T) {
	name := func(values string) string {
		names := slices.Collect(maps.Keys(podTemplates(t, server+oneNode+values)))
		return names[slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(name, "weft-setup-") })]
	}
	usual := name("")
	for values, renamed := range map[string]bool{
		"ovn.tls.generation=2":               true,
		"policies.counterStore.deploy=false": true,
		"datapath=kernel":                    true,
		"ovn.central.storagePath=/data":      true,
		"fastPath=false":                     false,
	} {
		if got := name(values) != usual; got != renamed {
			t.Errorf("%s renames the Job: %t", values, got)
		}
	}
}

func TestOVNHasItsOwnImageUnlessWeftsIsChosen(t *testing.T) {
	const own = lab.Repository + ":ovn-1"
	// pods renders the OnDelete DaemonSets of a release's chart.
	pods := func(version, values string) string {
		dir := t.TempDir()
		if err := os.CopyFS(dir+"/templates", os.DirFS("../../../deploy/chart/templates")); err != nil {
			t.Fatal(err)
		}
		if err := os.CopyFS(dir+"/files", os.DirFS("../../../deploy/chart/files")); err != nil {
			t.Fatal(err)
		}
		chart := "{apiVersion: v2, name: weft, version: " + version + ", appVersion: v" + version + `, annotations: {weftnet.io/ovn-image: "` + own + `"}}`
		if err := os.WriteFile(filepath.Join(dir, "Chart.yaml"), []byte(chart), 0o600); err != nil {
			t.Fatal(err)
		}
		manifest, err := lab.Output(exec.CommandContext(t.Context(), testenv.Program("helm"), "template", "weft", dir,
			"--values", "../../../deploy/chart/values.yaml", "--set", strings.TrimSuffix(server+oneNode+values, ","),
			"--show-only", "templates/ovs.yaml", "--show-only", "templates/central.yaml"))
		if err != nil {
			t.Fatal(err)
		}
		return manifest
	}
	if pods("1.0.0", "") != pods("1.1.0", "") {
		t.Error("a new version of Weft changes the pods of Open vSwitch or OVN")
	}
	for values, want := range map[string]string{
		"":                                  own,
		"image.tag=v1.0.0":                  own,
		"image.tag=mine":                    lab.Repository + ":mine",
		"image.repository=mirror.test/weft": "mirror.test/weft:v1.0.0",
		"image.repository=mirror.test/weft,ovn.image=mirror.test/ovn:1": "mirror.test/ovn:1",
	} {
		manifest := pods("1.0.0", values)
		if all := strings.Count(manifest, " image: "); all == 0 || strings.Count(manifest, ` image: "`+want+`"`) != all {
			t.Errorf("with %q, not every container runs %s", values, want)
		}
	}
}
