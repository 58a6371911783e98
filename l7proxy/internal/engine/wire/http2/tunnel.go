package http2

import "github.com/weftnet/weft/l7proxy/internal/engine/message"

// Tunnel is a CONNECT stream that has been accepted, as a message.Stream.
type Tunnel struct {
	Stream  *Stream
	trailer message.Trailer // which nobody gets
}

func (t *Tunnel) Read(p []byte) (int, error) { return t.Stream.Read(p, &t.trailer, true) }

func (t *Tunnel) Write(p []byte) (int, error) { return len(p), t.Stream.Write(p, false, nil) }

// CloseWrite ends the sending direction.
func (t *Tunnel) CloseWrite() error { return t.Stream.Write(nil, true, nil) }

// Close resets the stream.
func (t *Tunnel) Close() error {
	t.Stream.Abort()
	return nil
}
