// Package agentapi is the agent's local API: JSON over HTTP on a unix socket
// that only root may open. It holds the client, the helper that serves a route,
// and the reports, which "weft -o json" prints as they are.
// It touches that socket, and the files in MeshClientsDir.
package agentapi

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"syscall"
	"time"
)

// DefaultSocket is where a node's agent listens.
const DefaultSocket = "/run/weft/agent.sock"

// requestTimeout applies when the caller sets no deadline.
const requestTimeout = time.Minute

// Client calls one agent.
type Client struct {
	socket string
	http   *http.Client
}

// NewClient returns a client for the agent at socket. It does not connect yet.
func NewClient(socket string) *Client {
	return &Client{socket: socket, http: &http.Client{Transport: &http.Transport{
		// A kept connection would stay with an agent that has handed over.
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			var dialer net.Dialer
			return dialer.DialContext(ctx, "unix", socket)
		},
	}}}
}

// UnreachableError means that no agent answered.
type UnreachableError struct {
	Socket string
	Cause  error
}

func (e *UnreachableError) Error() string {
	const findPod = "kubectl get pods --all-namespaces -o wide | grep weft-agent"
	switch {
	case errors.Is(e.Cause, fs.ErrPermission):
		return fmt.Sprintf("only root may open %s; run this command with sudo", e.Socket)
	case errors.Is(e.Cause, fs.ErrNotExist):
		return fmt.Sprintf("there is no agent socket at %s; run this command on a node, or with 'kubectl exec' in a weft-agent pod",
			e.Socket)
	case errors.Is(e.Cause, syscall.ECONNREFUSED):
		return fmt.Sprintf("the agent at %s is not running; find this node's pod with '%s' and read its log", e.Socket, findPod)
	default:
		return fmt.Sprintf("the agent at %s did not answer (%v); find this node's pod with '%s' and read its log",
			e.Socket, e.Cause, findPod)
	}
}

func (e *UnreachableError) Unwrap() error { return e.Cause }

// Get fetches the report at path.
func Get[T any](ctx context.Context, c *Client, path string) (T, error) {
	return Call[T](ctx, c, http.MethodGet, path, struct{}{})
}

// Call sends body to path and decodes the reply. It fails with *UnreachableError, or with the agent's *Error.
func Call[Reply, Body any](ctx context.Context, c *Client, method, path string, body Body) (Reply, error) {
	var reply Reply
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, requestTimeout)
		defer cancel()
	}
	response, err := sendJSON(ctx, c, method, path, body)
	if err != nil {
		return reply, err
	}
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil {
		return reply, fmt.Errorf("decode the agent's reply: %w", err)
	}
	return reply, nil
}

// Read returns the body at path as it is. Only ctx bounds it.
func (c *Client) Read(ctx context.Context, path string) ([]byte, error) {
	response, err := c.send(ctx, http.MethodGet, path, nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

func sendJSON[Body any](ctx context.Context, c *Client, method, path string, body Body) (*http.Response, error) {
	encoded, err := json.Marshal(body)
	if err != nil {
		return nil, fmt.Errorf("encode the request: %w", err)
	}
	return c.send(ctx, method, path, bytes.NewReader(encoded))
}

// send returns the response only if its status is 200. The caller closes its body.
func (c *Client) send(ctx context.Context, method, path string, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://agent"+path, body)
	if err != nil {
		return nil, fmt.Errorf("build the request: %w", err)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, &UnreachableError{Socket: c.socket, Cause: errors.Unwrap(err)}
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		return nil, decodeError(response)
	}
	return response, nil
}

func decodeError(response *http.Response) *Error {
	failure := &Error{Status: response.StatusCode}
	if json.NewDecoder(response.Body).Decode(failure) != nil || failure.Message == "" {
		failure.Message = fmt.Sprintf("the agent answered %s to %s; compare the versions with 'weft version'",
			response.Status, response.Request.URL.Path)
	}
	return failure
}
