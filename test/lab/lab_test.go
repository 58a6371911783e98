package lab

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestCgroupsStayBelowTheCallers(t *testing.T) {
	got := cgroupsBelow("9:name=systemd:/user.slice\n4:cpu,cpuacct:/a:b\n0::/\n")
	want := []string{"/sys/fs/cgroup/systemd/user.slice/weft-lab", "/sys/fs/cgroup/cpu,cpuacct/a:b/weft-lab", "/sys/fs/cgroup/unified/weft-lab"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOnlyImagesWithoutANameAreStale(t *testing.T) {
	const listing = `REF TYPE DIGEST SIZE
sha256:old manifest sha256:1 90 MiB
sha256:new manifest sha256:2 90 MiB
weft.test/weft:dev manifest sha256:2 90 MiB`
	if got := untagged(listing); !slices.Equal(got, []string{"sha256:old"}) {
		t.Errorf("got %q", got)
	}
}

func TestBirthEndsWithTheProcess(t *testing.T) {
	child := exec.Command("true")
	if err := child.Run(); err != nil {
		t.Fatal(err)
	}
	if own, ended := birth(os.Getpid()), birth(child.Process.Pid); own == "" || ended != "" {
		t.Errorf("this process was born %q, and one that has ended %q", own, ended)
	}
}

func TestErrorsNameTheCommandAndNotItsWrapper(t *testing.T) {
	l := new(Lab)
	for _, cmd := range []*exec.Cmd{
		l.Command(t.Context(), Node1, "kubectl", "exec", "--", "true"),
		l.PodCommand(t.Context(), Sandbox{}, "kubectl", "exec", "--", "true"),
		l.Kubectl(t.Context(), "exec", "--", "true"),
	} {
		if got := strings.Join(unwrapped(cmd.Args), " "); got != "kubectl exec -- true" {
			t.Errorf("got %q", got)
		}
	}
}
