package cri

import (
	"context"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	runtimev1 "k8s.io/cri-api/pkg/apis/runtime/v1"
)

type fakeRuntime struct {
	runtimev1.UnimplementedRuntimeServiceServer
	name, cniconfig, toml string
}

func (f *fakeRuntime) Version(context.Context, *runtimev1.VersionRequest) (*runtimev1.VersionResponse, error) {
	return &runtimev1.VersionResponse{RuntimeName: f.name, RuntimeVersion: "1"}, nil
}

func (f *fakeRuntime) Status(context.Context, *runtimev1.StatusRequest) (*runtimev1.StatusResponse, error) {
	return &runtimev1.StatusResponse{
		Info:   map[string]string{"cniconfig": f.cniconfig},
		Status: &runtimev1.RuntimeStatus{Conditions: []*runtimev1.RuntimeCondition{{Type: runtimev1.NetworkReady, Message: "no CNI"}}},
	}, nil
}

// serve speaks gRPC and HTTP/1.1 on one socket, as CRI-O does.
func (f *fakeRuntime) serve(t *testing.T, socket string) {
	rpc := grpc.NewServer()
	runtimev1.RegisterRuntimeServiceServer(rpc, f)
	mux := http.NewServeMux()
	mux.Handle("/", rpc)
	mux.HandleFunc("/config", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(f.toml)) })
	server := http.Server{Handler: mux, Protocols: new(http.Protocols)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	must(t, os.MkdirAll(filepath.Dir(socket), 0o755))
	listener, err := net.Listen("unix", socket)
	must(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRuntimesTellTheirFolders(t *testing.T) {
	for _, f := range []*fakeRuntime{
		{name: "containerd", cniconfig: `{"PluginDirs": ["/a", "/b"], "PluginConfDir": "/c", "PluginMaxConfNum": 1}`},
		{name: "cri-o", toml: "[crio]\nroot = \"/x\"\n[crio.network]\nnetwork_dir = \"/c\"\nplugin_dirs = [\"/a\", \"/b\"]\n"},
	} {
		socket := t.TempDir() + "/s"
		f.serve(t, socket)
		got, err := Ask(t.Context(), socket)
		must(t, err)
		want := Runtime{Name: f.name, Version: "1", Socket: socket, BinDirs: []string{"/a", "/b"}, ConfDir: "/c", SandboxDir: "/var/run/netns", NetworkError: "no CNI"}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	}
	socket := t.TempDir() + "/s"
	(&fakeRuntime{name: "docker"}).serve(t, socket)
	if _, err := Ask(t.Context(), socket); err == nil || !strings.Contains(err.Error(), "docker 1 does not tell its CNI folders") {
		t.Errorf("got %v", err)
	}
}

func TestTheKubeletsSocketIsPreferred(t *testing.T) {
	root := t.TempDir()
	write := func(path, content string) {
		must(t, os.MkdirAll(filepath.Dir(root+path), 0o755))
		must(t, os.WriteFile(root+path, []byte(content), 0o600))
	}
	finds := func(want ...string) {
		t.Helper()
		if got := candidateSockets(root); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	finds()
	new(fakeRuntime).serve(t, root+"/run/containerd/containerd.sock")
	new(fakeRuntime).serve(t, root+"/run/k0s/containerd.sock")
	finds("/run/k0s/containerd.sock", "/run/containerd/containerd.sock")

	write("/proc/7/comm", "kubelet\n")
	write("/proc/7/cmdline", "kubelet\x00--config\x00/kubelet.yaml\x00--config-dir=/kubelet.d\x00")
	write("/kubelet.yaml", "containerRuntimeEndpoint: unix:///file.sock")
	finds("/file.sock")
	write("/kubelet.d/10.conf", "containerRuntimeEndpoint: unix:///drop-in.sock")
	write("/kubelet.d/20.conf", "maxPods: 3")
	finds("/drop-in.sock")
	write("/proc/7/cmdline", "kubelet\x00--config=/kubelet.yaml\x00--container-runtime-endpoint=unix:///flag.sock\x00")
	finds("/flag.sock")
}
