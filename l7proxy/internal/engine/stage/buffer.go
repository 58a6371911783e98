package stage

import (
	"errors"
	"io"
	"net/http"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
)

// Buffer reads a request's whole body before anything is forwarded.
type Buffer struct{ Limit int64 }

// Build implements table.Stage.
func (b *Buffer) Build(_ *state.Lease, next message.Handler) message.Handler {
	return message.HandlerFunc(func(req *message.Request) *message.Response {
		// A tunnel's payload has no end to wait for.
		if req.Body != nil && req.Method != http.MethodConnect {
			refusal := b.fill(req)
			if refusal != nil {
				return refusal
			}
		}
		return next.Serve(req)
	})
}

func (b *Buffer) fill(req *message.Request) (refusal *message.Response) {
	if req.ContentLength > b.Limit {
		return tooLarge()
	}
	req.Expects = false
	body, refusal := b.read(req)
	if refusal != nil {
		return refusal
	}
	req.Body = message.NewBytes(body)
	if len(req.Trailer.Fields()) == 0 { // HTTP/1.1 carries trailers only in chunks
		req.ContentLength = int64(len(body))
	}
	return nil
}

// read takes memory as bytes arrive, not for the length that was announced.
func (b *Buffer) read(req *message.Request) (body []byte, refusal *message.Response) {
	const firstRead = 512
	expected := b.Limit + 1 // one more, to see the end
	if req.ContentLength >= 0 {
		expected = req.ContentLength + 1
	}
	for room := firstRead; ; room = 1 {
		if room > cap(body)-len(body) {
			size := message.GrownSize(body, room, expected)
			granted := req.Account.Take(size)
			if !granted {
				return nil, message.NoMemory()
			}
			req.Account.Charge(-int64(cap(body)))
			body = append(make([]byte, 0, size), body...)
		}
		n, err := req.Body.Read(body[len(body):cap(body)])
		body = body[:len(body)+n]
		switch {
		case int64(len(body)) > b.Limit:
			return nil, tooLarge()
		case errors.Is(err, io.EOF):
			return body, nil
		case err != nil:
			return nil, message.Reply(http.StatusBadRequest, message.BadRequest, "incomplete request body")
		}
	}
}

func tooLarge() *message.Response {
	return message.Reply(http.StatusRequestEntityTooLarge, bodyTooLarge, "Payload Too Large")
}
