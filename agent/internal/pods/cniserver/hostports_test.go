package cniserver

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/weftnet/weft/agent/internal/pods/cri"
)

func TestOnlyWeftsHostPortsAreRemovedAndOnlyOnce(t *testing.T) {
	n := newNode(t)
	n.install()
	const ports = `[{"hostPort": 8080, "containerPort": 80, "protocol": "tcp"}]`
	for _, pod := range []struct{ network, sandbox, ports string }{{"weft", "exposed", ports}, {"weft", "plain", "null"}, {"other", "theirs", ports}} {
		n.write(fmt.Sprintf("/cache/results/%s-%s-eth0", pod.network, pod.sandbox), fmt.Sprintf(
			`{"kind": "cniCacheV1", "networkName": %q, "containerId": %q, "ifName": "eth0", "capabilityArgs": {"portMappings": %s}}`, pod.network, pod.sandbox, pod.ports))
	}
	only := func(runtime cri.Runtime) Mapping {
		t.Helper()
		mappings, err := Mappings(n.root+"/state", n.root+"/cache", runtime)
		if err != nil || len(mappings) != 1 || mappings[0].Sandbox != "exposed" {
			t.Fatalf("got %v and %v, want only the sandbox exposed", mappings, err)
		}
		return mappings[0]
	}

	n.write("/lib/cni/portmap", "#!/bin/sh\nexit 1\n")
	if only(n.runtime).Remove(t.Context()) == nil {
		t.Error("portmap's failure was not reported")
	}

	// The retry finds portmap through the install state alone, and portmap finds cat through the node's PATH.
	t.Setenv("PATH", "")
	n.write("/lib/cni/portmap", "#!/bin/sh\n{ echo $CNI_COMMAND $CNI_CONTAINERID; cat; } >$0.call\n")
	n.must(only(cri.Runtime{}).Remove(t.Context()))
	call, err := os.ReadFile(n.root + "/lib/cni/portmap.call")
	n.must(err)
	for _, want := range []string{"DEL exposed\n", `"name":"weft"`, `"hostPort":8080`} {
		if !strings.Contains(string(call), want) {
			t.Errorf("portmap got %s, without %s", call, want)
		}
	}
	if left, err := Mappings(n.root+"/state", n.root+"/cache", n.runtime); err != nil || len(left) > 0 {
		t.Errorf("afterwards got %v and %v", left, err)
	}
}
