package agentapi

import (
	"context"
	"errors"
	"io"
	"net/http"
)

// Read returns the body at path as it is. Only ctx bounds it.
func (c *Client) Read(ctx context.Context, path string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://agent"+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, &UnreachableError{Socket: c.socket, Cause: errors.Unwrap(err)}
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, decodeError(response)
	}
	return io.ReadAll(response.Body)
}
