package lab

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weftnet/weft/test/lab/image"
	"github.com/weftnet/weft/test/testenv"
)

// The pod needs neither an API server nor a CNI plugin.
const limitedPod = `apiVersion: v1
kind: Pod
metadata: {name: limited, uid: limited}
spec:
  hostNetwork: true
  containers:
    - name: idle
      image: weft.test/pause
      imagePullPolicy: Never
      resources: {limits: {memory: 64Mi, cpu: 500m}}
`

// test/guest runs this, on a machine that has no other lab.
func TestNodeOnCgroupV2(t *testing.T) {
	if os.Getenv("WEFT_TEST_CGROUP_V2") != "1" {
		t.Skip("runs in the emulated guest")
	}
	check(t, checkKernel())
	cgroups, err := chooseCgroups()
	check(t, err)
	l := &Lab{state{Version: formatVersion, Tools: testenv.Tools(), OVN: OVNReleases[0], Cgroups: cgroups}}
	t.Cleanup(func() { check(t, Down(context.Background())) })
	check(t, l.save())
	check(t, writeConfiguration())
	check(t, writePKI())
	addStaticPod(t, limitedPod)
	pause, err := pauseImage(l.state.Tools, Dir)
	check(t, err)
	check(t, image.Write(baseArchive, pause))

	check(t, createCgroups(cgroups))
	check(t, createFabric(t.Context()))
	check(t, l.boot(t.Context(), Node1))
	check(t, l.importImages(t.Context(), Node1, baseArchive))
	container := awaitLimitedContainer(t, filepath.Join(cgroups[0], string(Node1)))
	for path, want := range map[string]string{cgroups[0] + "/cpu.weight": "400", container + "/cpu.max": "50000 100000"} {
		if got := readTrimmed(path); got != want {
			t.Errorf("%s holds %q, want %q", path, got, want)
		}
	}

	var pids []int
	for _, dir := range cgroupTree(cgroups[0]) {
		for line := range strings.Lines(readTrimmed(dir + "/cgroup.procs")) {
			var pid int
			_, err := fmt.Sscan(line, &pid)
			check(t, err)
			pids = append(pids, pid)
		}
	}
	t.Logf("the node runs %d processes, with its container in %s", len(pids), container)
	// A paused container must not hold up a power loss.
	check(t, os.WriteFile(container+"/cgroup.freeze", []byte("1"), 0))
	check(t, Down(t.Context()))
	expectNothingLeft(t, cgroups, pids)
}

func addStaticPod(t *testing.T, pod string) {
	t.Helper()
	check(t, writeFile(Dir+"/pods/pod.yaml", []byte(pod)))
	config, err := os.ReadFile(Dir + "/kubelet.yaml")
	check(t, err)
	check(t, writeFile(Dir+"/kubelet.yaml", fmt.Appendf(config, "staticPodPath: %s/pods\n", Dir)))
}

// awaitLimitedContainer returns the cgroup in which limitedPod's container runs.
func awaitLimitedContainer(t *testing.T, node string) (container string) {
	t.Helper()
	err := poll(t.Context(), "the pod's container", func() error {
		for _, container = range cgroupTree(node + "/kubepods") {
			pid := readTrimmed(container + "/cgroup.procs")
			if readTrimmed(container+"/memory.max") == fmt.Sprint(64<<20) && readTrimmed("/proc/"+pid+"/comm") == "catatonit" {
				return nil
			}
		}
		return fmt.Errorf("it is in none of %q", cgroupTree(node))
	})
	if err != nil {
		logs, _ := exec.Command("tail", "-n", "40", Node1.path("log/containerd.log"), Node1.path("log/kubelet.log")).CombinedOutput()
		t.Fatalf("%v\n%s", err, logs)
	}
	return container
}

func readTrimmed(path string) string {
	data, _ := os.ReadFile(path) // Cgroups and processes come and go.
	return strings.TrimSpace(string(data))
}
