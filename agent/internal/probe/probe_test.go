package probe

import (
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weftnet/weft/ovn/appctl"
	"github.com/weftnet/weft/ovn/ovntest"
	"github.com/weftnet/weft/test/testenv"
)

func TestEachAgentAnswersItsOwnProbes(t *testing.T) {
	start := func(state error) (dir string) {
		dir = t.TempDir()
		probe, err := Serve(t.Context(), dir)
		if err != nil {
			t.Fatal(err)
		}
		probe.SetReadiness(func() error { return state })
		return dir
	}
	serving, waiting := start(nil), start(errors.New("no datapath"))
	program := filepath.Join(testenv.Tools(), "ovn", ovntest.Newest, "bin/ovs-appctl")
	for _, tc := range []struct{ dir, command, want string }{
		{serving, "live", "ok"},
		{serving, "ready", "ok"},
		{waiting, "live", "ok"},
		{waiting, "ready", "no datapath"},
		{serving, "version", "not a probe"},
	} {
		out, err := exec.CommandContext(t.Context(), program, "-t", filepath.Join(tc.dir, socketName+".ctl"), tc.command).CombinedOutput()
		if (err == nil) != (tc.want == "ok") || !strings.Contains(string(out), tc.want) {
			t.Errorf("ovs-appctl %s: got %q and %v, want %q", tc.command, out, err, tc.want)
		}
		if _, err := appctl.Run(t.Context(), tc.dir, socketName, tc.command); (err == nil) != (tc.want == "ok") {
			t.Errorf("weft agent probe %s: got %v, want %q", tc.command, err, tc.want)
		}
	}
}
