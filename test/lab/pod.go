package lab

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// Sandbox is the network side of a running pod.
type Sandbox struct {
	Netns      Netns
	resolvConf string
	created    time.Time
}

// runtimeSpec is the part of a container's OCI configuration that locates a pod.
type runtimeSpec struct {
	Annotations map[string]string
	Linux       struct {
		Namespaces []struct{ Type, Path string }
	}
}

// Sandbox finds a pod by asking the nodes' runtimes, so it works while the API
// server is down. Of two pods with one name it takes the newer.
func (l *Lab) Sandbox(namespace, name string) (Sandbox, error) {
	var newest Sandbox
	for _, node := range Nodes {
		root, err := node.Root()
		if err != nil {
			continue
		}
		specs, _ := filepath.Glob(root + "/run/containerd/io.containerd.runtime.v2.task/k8s.io/*/config.json")
		for _, path := range specs {
			if s, ok := readSandbox(node, root, path, namespace, name); ok && s.created.After(newest.created) {
				newest = s
			}
		}
	}
	if newest.Netns == "" {
		return Sandbox{}, fmt.Errorf("no node runs a pod %s/%s; see 'weft-lab kubectl get pods -A'", namespace, name)
	}
	return newest, nil
}

func readSandbox(node Host, root, path, namespace, name string) (Sandbox, bool) {
	const prefix = "io.kubernetes.cri."
	var spec runtimeSpec
	data, _ := os.ReadFile(path)
	info, err := os.Stat(path)
	if err != nil || json.Unmarshal(data, &spec) != nil || spec.Annotations[prefix+"container-type"] != "sandbox" ||
		spec.Annotations[prefix+"sandbox-namespace"] != namespace || spec.Annotations[prefix+"sandbox-name"] != name {
		return Sandbox{}, false
	}
	s := Sandbox{
		Netns:      node.Netns(),
		resolvConf: node.path("lib/containerd/io.containerd.grpc.v1.cri/sandboxes", spec.Annotations[prefix+"sandbox-id"], "resolv.conf"),
		created:    info.ModTime(),
	}
	for _, ns := range spec.Linux.Namespaces {
		if ns.Type == "network" {
			// /var/run is an absolute link, which would lead out of the node.
			s.Netns = Netns(root + strings.TrimPrefix(ns.Path, "/var"))
		}
	}
	return s, true
}

// PodCommand returns a command of this machine that runs in the pod's network
// namespace and uses the pod's name servers.
func (l *Lab) PodCommand(ctx context.Context, s Sandbox, args ...string) *exec.Cmd {
	const script = `[ ! -e /etc/resolv.conf ] || mount --bind "$1" /etc/resolv.conf; shift 2; exec "$@"`
	enter := []string{"nsenter", "--net=" + string(s.Netns), "unshare", "--mount", "sh", "-c", script, "weft-lab", s.resolvConf, "--"}
	return l.command(ctx, append(enter, args...)...)
}

// CommandAt is Command or PodCommand, for a place written as HOST or NAMESPACE/POD.
func (l *Lab) CommandAt(ctx context.Context, place string, args ...string) (*exec.Cmd, error) {
	if namespace, pod, ok := strings.Cut(place, "/"); ok {
		sandbox, err := l.Sandbox(namespace, pod)
		if err != nil {
			return nil, err
		}
		return l.PodCommand(ctx, sandbox, args...), nil
	}
	host, err := ParseHost(place)
	if err != nil {
		return nil, err
	}
	return l.Command(ctx, host, args...), nil
}
