package agentapi

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
)

const maxBodySize = 1 << 20

// Error is a refusal by the agent. Its message should say what to do next.
type Error struct {
	// Status is the HTTP status code.
	Status  int    `json:"-"`
	Message string `json:"error"`
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an Error with an HTTP status code.
func Errorf(status int, format string, args ...any) error {
	return &Error{Status: status, Message: fmt.Sprintf(format, args...)}
}

// Handle serves answer's result as JSON at a pattern such as "GET /v1/vpcs/{name}".
// An error other than *Error is sent with status 500.
func Handle[Reply any](mux *http.ServeMux, pattern string, answer func(*http.Request) (Reply, error)) {
	mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		reply, err := answer(r)
		if err == nil {
			_ = json.NewEncoder(w).Encode(reply) // It fails only when the client has left.
			return
		}
		failure := &Error{Status: http.StatusInternalServerError, Message: err.Error()}
		if known, ok := errors.AsType[*Error](err); ok {
			failure.Status = known.Status
		}
		w.WriteHeader(failure.Status)
		_ = json.NewEncoder(w).Encode(failure) // Likewise.
	})
}

// Decode reads a request's body.
func Decode[Body any](r *http.Request) (Body, error) {
	var body Body
	// The server notices that a client has left only once the body has been read to its end.
	data, err := io.ReadAll(io.LimitReader(r.Body, maxBodySize))
	if err == nil {
		err = json.Unmarshal(data, &body)
	}
	if err != nil {
		return body, Errorf(http.StatusBadRequest, "decode the request: %v", err)
	}
	return body, nil
}
