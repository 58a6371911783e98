// Package cri asks the node's container runtime where it looks for CNI plugins and their
// configuration. The running process knows, whatever its files, imports and built-in defaults say.
//
// It reads the node's /proc and the kubelet's configuration, and calls the runtime's unix socket.
package cri

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/pelletier/go-toml/v2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	runtimev1 "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/weftnet/weft/internal/linux/namespaces"
)

const askTimeout = 10 * time.Second

// Runtime is what a container runtime says of itself. Its paths are the node's.
type Runtime struct {
	Name, Version, Socket string
	// BinDirs are searched for plugins, in this order.
	BinDirs []string
	ConfDir string
	// SandboxDir holds pods' network namespaces.
	SandboxDir string
	// NetworkError is why the runtime tells the kubelet that the network is not ready, if it does.
	NetworkError string
}

// Find asks the runtime that the kubelet uses.
func Find(ctx context.Context) (Runtime, error) {
	var sockets []string
	err := namespaces.AmongNodeMounts(func() error {
		sockets = candidateSockets("/")
		return nil
	})
	if err != nil {
		return Runtime{}, err
	}
	if len(sockets) == 0 {
		return Runtime{}, errors.New("no kubelet names a container runtime, and none listens at a usual socket")
	}
	var failures []string
	for _, socket := range sockets {
		runtime, err := Ask(ctx, socket)
		if err == nil {
			return runtime, nil
		}
		failures = append(failures, err.Error())
	}
	return Runtime{}, errors.New(strings.Join(failures, "; "))
}

// Ask asks the runtime at one socket.
func Ask(ctx context.Context, socket string) (Runtime, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	runtime := Runtime{Socket: socket}
	if err := runtime.ask(ctx); err != nil {
		return Runtime{}, fmt.Errorf("ask the container runtime at %s: %w", socket, err)
	}
	return runtime, nil
}

func (r *Runtime) ask(ctx context.Context) error {
	conn, err := grpc.NewClient("passthrough:///localhost", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return r.dial(ctx) }))
	if err != nil {
		return err
	}
	defer conn.Close()
	client := runtimev1.NewRuntimeServiceClient(conn)
	version, err := client.Version(ctx, &runtimev1.VersionRequest{})
	if err != nil {
		return err
	}
	r.Name, r.Version = version.GetRuntimeName(), version.GetRuntimeVersion()
	status, err := client.Status(ctx, &runtimev1.StatusRequest{Verbose: true})
	if err != nil {
		return err
	}
	for _, condition := range status.GetStatus().GetConditions() {
		if condition.GetType() == runtimev1.NetworkReady && !condition.GetStatus() {
			r.NetworkError = cmp.Or(condition.GetMessage(), condition.GetReason(), "no reason is given")
		}
	}
	if r.Name == "cri-o" {
		err = r.readCRIO(ctx)
	} else if config := status.GetInfo()["cniconfig"]; config != "" {
		err = r.readContainerd(config, status.GetInfo()["config"])
	}
	r.BinDirs = slices.DeleteFunc(r.BinDirs, func(dir string) bool { return dir == "" })
	if err == nil && (len(r.BinDirs) == 0 || r.ConfDir == "") {
		return fmt.Errorf("%s %s does not tell its CNI folders", r.Name, r.Version)
	}
	return err
}

// dial resolves the socket's path as the node does, since /var/run is a link there.
func (r *Runtime) dial(ctx context.Context) (conn net.Conn, err error) {
	err = namespaces.AmongNodeMounts(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", r.Socket)
		return err
	})
	return conn, err
}

// readContainerd reads the settings of its CNI library, which have one form in containerd 1 and 2.
func (r *Runtime) readContainerd(cniconfig, general string) error {
	var config struct {
		PluginDirs    []string
		PluginConfDir string
	}
	if err := json.Unmarshal([]byte(cniconfig), &config); err != nil {
		return fmt.Errorf("decode its cniconfig: %w", err)
	}
	r.BinDirs, r.ConfDir = config.PluginDirs, config.PluginConfDir
	var settings struct {
		UnderStateDir bool   `json:"netnsMountsUnderStateDir"`
		StateDir      string `json:"stateDir"`
	}
	r.SandboxDir = "/var/run/netns"
	if json.Unmarshal([]byte(general), &settings) == nil && settings.UnderStateDir {
		r.SandboxDir = filepath.Join(settings.StateDir, "netns")
	}
	return nil
}

// readCRIO fetches the configuration in effect, which CRI-O serves by HTTP on the same socket.
func (r *Runtime) readCRIO(ctx context.Context) error {
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return r.dial(ctx) },
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://crio/config", nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("get its configuration: %s", response.Status)
	}
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	var config struct {
		CRIO struct {
			Network struct {
				NetworkDir string   `toml:"network_dir"`
				PluginDirs []string `toml:"plugin_dirs"`
			} `toml:"network"`
			Runtime struct {
				NamespacesDir string `toml:"namespaces_dir"`
			} `toml:"runtime"`
		} `toml:"crio"`
	}
	if err := toml.Unmarshal(text, &config); err != nil {
		return fmt.Errorf("decode its configuration: %w", err)
	}
	r.BinDirs, r.ConfDir = config.CRIO.Network.PluginDirs, config.CRIO.Network.NetworkDir
	r.SandboxDir = filepath.Join(cmp.Or(config.CRIO.Runtime.NamespacesDir, "/var/run"), "netns")
	return nil
}
