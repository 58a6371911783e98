package guest

import (
	"os/exec"
	"testing"

	"github.com/weftnet/weft/test/testenv"
)

func TestLabNodeOnCgroupV2(t *testing.T) {
	testenv.Slow(t)
	if out, err := exec.CommandContext(t.Context(), "../../hack/tools.sh", "lab").CombinedOutput(); err != nil {
		t.Fatalf("install the lab's tools: %v\n%s", err, out)
	}
	g := newGuest(t, "6.12")
	// The options are systemd's. The second mount also hides this machine's own lab.
	g.script.WriteString("mount -t cgroup2 -o nsdelegate,memory_recursiveprot cgroup2 /sys/fs/cgroup\nmount -t tmpfs tmpfs /var/lib\n")
	g.addTests("../lab", "WEFT_TEST_CGROUP_V2=1", "-test.run=TestNodeOnCgroupV2")
	expect(t, g.boot(), "--- PASS: TestNodeOnCgroupV2 ")
}
