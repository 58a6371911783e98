package cri

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/weftnet/weft/internal/linux/procs"
)

// usualSockets has the distributions' own first: their nodes may also run Docker's containerd, which no kubelet uses.
var usualSockets = []string{
	"/run/k3s/containerd/containerd.sock", // RKE2's too
	"/run/k0s/containerd.sock",
	"/var/snap/microk8s/common/run/containerd.sock",
	"/run/crio/crio.sock",
	"/run/containerd/containerd.sock",
}

// candidateSockets returns the socket that the kubelet names. Where there is no such process,
// as in k3s, which embeds it, or before a node has joined, it returns the usual ones that exist.
func candidateSockets(root string) []string {
	if kubelet, found := procs.Find(root, "kubelet"); found {
		endpoint := cmp.Or(kubelet.Flag("container-runtime-endpoint"), configuredEndpoint(root, kubelet))
		if endpoint != "" {
			return []string{strings.TrimPrefix(endpoint, "unix://")}
		}
	}
	return slices.DeleteFunc(slices.Clone(usualSockets), func(socket string) bool {
		info, err := os.Stat(filepath.Join(root, socket))
		return err != nil || info.Mode().Type() != fs.ModeSocket
	})
}

// configuredEndpoint reads the kubelet's configuration and then its drop-ins, of which the last wins.
func configuredEndpoint(root string, kubelet procs.Process) (endpoint string) {
	files := []string{filepath.Join(root, kubelet.Flag("config"))}
	if dir := kubelet.Flag("config-dir"); dir != "" {
		dropIns, _ := filepath.Glob(filepath.Join(root, dir, "*.conf")) // A folder that is no pattern has none.
		files = append(files, dropIns...)
	}
	for _, file := range files {
		var config struct {
			Endpoint string `json:"containerRuntimeEndpoint"`
		}
		if text, err := os.ReadFile(file); err == nil && yaml.Unmarshal(text, &config) == nil {
			endpoint = cmp.Or(config.Endpoint, endpoint)
		}
	}
	return endpoint
}
