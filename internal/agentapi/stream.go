package agentapi

import (
	"context"
	"encoding/json"
	"errors"

	"io"
	"net/http"
	"time"
)

// streamLine is one line of a streamed reply. An error is the last.
type streamLine[Item any] struct {
	Item  Item   `json:"item,omitzero"`
	Error string `json:"error,omitempty"`
}

// HandleStream serves the items that produce sends, a line of JSON for each, until it returns.
func HandleStream[Body, Item any](
	mux *http.ServeMux, pattern string, produce func(ctx context.Context, body Body, send func(Item) error) error,
) {
	mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		control, encoder := http.NewResponseController(w), json.NewEncoder(w)
		// A client that has stopped reading must not hold up an agent that hands over.
		defer context.AfterFunc(r.Context(), func() { _ = control.SetWriteDeadline(time.Now().Add(time.Second)) })()
		w.Header().Set("Content-Type", "application/jsonl")
		body, err := Decode[Body](r)
		if err == nil {
			err = produce(r.Context(), body, func(item Item) error {
				return errors.Join(encoder.Encode(streamLine[Item]{Item: item}), control.Flush())
			})
		}
		if r.Context().Err() != nil {
			err = errors.New("the agent is stopping or handing over; run the command again")
		}
		if err != nil {
			_ = encoder.Encode(streamLine[Item]{Error: err.Error()}) // It fails only when the client has left.
		}
	})
}

// stream posts body, and calls each with every item until the agent or ctx ends the stream. The end of ctx is no error.
func stream[Item, Body any](ctx context.Context, c *Client, path string, body Body, each func(Item) error) error {
	response, err := sendJSON(ctx, c, http.MethodPost, path, body)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	for decoder := json.NewDecoder(response.Body); ; {
		var line streamLine[Item]
		switch err := decoder.Decode(&line); {
		case ctx.Err() != nil || errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return &UnreachableError{Socket: c.socket, Cause: err}
		case line.Error != "":
			return &Error{Status: http.StatusInternalServerError, Message: line.Error}
		}
		if err := each(line.Item); err != nil {
			return err
		}
	}
}
