package main

import (
	"errors"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weftnet/weft/internal/agentapi"
)

// serveAgent answers the commands of this test from mux.
func serveAgent(t *testing.T, mux *http.ServeMux) net.Listener {
	socket := filepath.Join(t.TempDir(), "s")
	t.Setenv(socketVariable, socket)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		t.Fatal(err)
	}
	listener.SetUnlinkOnClose(false)
	t.Cleanup(func() { listener.Close() })
	go func() { _ = http.Serve(listener, mux) }()
	return listener
}

func runAgainstAgent(t *testing.T, line string) (string, error) {
	var out strings.Builder
	root := newRootCommand()
	root.SetArgs(strings.Fields(line))
	root.SetOut(&out)
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

func TestCommandsWithoutAnAgentSayWhatToDo(t *testing.T) {
	serveAgent(t, http.NewServeMux()).Close()
	if _, err := runAgainstAgent(t, "status"); err == nil || !strings.Contains(err.Error(), "is not running; find this node's pod") {
		t.Errorf("with a dead socket: %v", err)
	}
	t.Setenv(socketVariable, filepath.Join(t.TempDir(), "absent"))
	if _, err := runAgainstAgent(t, "vpc"); err == nil || !strings.Contains(err.Error(), "run this command on a node") {
		t.Errorf("with no socket: %v", err)
	}
	if out, err := runAgainstAgent(t, "version -o json"); err != nil || !strings.Contains(out, `"version"`) || strings.Contains(out, "agent") {
		t.Errorf("version gives %s, %v", out, err)
	}
}

func TestStatusFailsUnlessReadyAndEscapesText(t *testing.T) {
	mux := http.NewServeMux()
	agentapi.Handle(mux, "GET /v1/status", func(*http.Request) (agentapi.Status, error) {
		return agentapi.Status{Checks: []agentapi.Check{{Name: "datapath", Message: "broken\x1b[2J"}, {Name: "other", Advisory: true, Message: "odd"}}}, nil
	})
	serveAgent(t, mux)
	for line, want := range map[string]string{
		"status":         "datapath  FAILING: broken\\x1b[2J\nother     warning: odd\n",
		"status -o json": `"ready": false`,
	} {
		if out, err := runAgainstAgent(t, line); !errors.Is(err, errReported) || !strings.Contains(out, want) {
			t.Errorf("%s gives %v and\n%s", line, err, out)
		}
	}
	if _, err := runAgainstAgent(t, "pods"); err == nil || !strings.Contains(err.Error(), "compare the versions") {
		t.Errorf("an unknown route gives %v", err)
	}
}
