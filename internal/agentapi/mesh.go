package agentapi

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"

	"github.com/weftnet/weft/internal/linux/jsonfile"
)

const (
	// MeshNamespace is where the proxy listens on the ClusterIPs of Services that routes have as their parent.
	MeshNamespace = "/run/netns/weft-mesh"
	// MeshClientsDir, beside the agent's socket, has a MeshClient for each pod that can reach those listeners.
	// The proxy reads files, rather than asking, so that it serves while the agent is away.
	MeshClientsDir = "mesh"
	// MeshServicesPath takes the whole list of MeshServices.
	MeshServicesPath = "/v1/mesh/services"

	meshClientFormat = 1
)

// MeshService is a port of a ClusterIP, and the pods whose connections to it are for the proxy.
type MeshService struct {
	Address netip.AddrPort `json:"address"`
	Vpc     string         `json:"vpc"`
	// Namespace is empty for every pod of the VPC.
	Namespace string `json:"namespace,omitempty"`
	// Owner is the namespace of the routes, whose share of the node it counts toward.
	Owner string `json:"owner,omitempty"`
	// Guarded has connections refused while the proxy does not listen, in place of going to the plain Service.
	Guarded bool `json:"guarded,omitempty"`
}

// SetMeshServices replaces the list. If that is not empty, MeshNamespace exists afterwards.
func (c *Client) SetMeshServices(ctx context.Context, services []MeshService) error {
	_, err := Call[struct{}](ctx, c, http.MethodPut, MeshServicesPath, services)
	return err
}

// MeshClient is a pod on this node.
type MeshClient struct {
	Format int `json:"format"`
	// Veth is the ifindex of its link, which no later pod gets.
	Veth      int          `json:"veth"`
	Vpc       string       `json:"vpc"`
	Namespace string       `json:"namespace"`
	Netns     string       `json:"netns"`
	Addresses []netip.Addr `json:"addresses"`
}

// Write stores c in dir, whole or not at all.
func (c MeshClient) Write(dir string) error {
	c.Format = meshClientFormat
	return jsonfile.Write(filepath.Join(dir, strconv.Itoa(c.Veth)), c)
}

// ReadMeshClient returns the pod that a connection in MeshNamespace is from. The peer's address ends in the pod's Veth.
func ReadMeshClient(dir string, peer netip.Addr) (client MeshClient, err error) {
	bytes := peer.As16()
	path := filepath.Join(dir, strconv.Itoa(int(binary.BigEndian.Uint32(bytes[12:]))))
	data, err := os.ReadFile(path)
	if err != nil {
		return client, err
	}
	if err := json.Unmarshal(data, &client); err != nil {
		return client, fmt.Errorf("%s: %w", path, err)
	}
	if client.Format != meshClientFormat {
		return client, fmt.Errorf("%s has format %d, and this release reads format %d", path, client.Format, meshClientFormat)
	}
	return client, nil
}
