package supervisor

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"
)

const drainTimeout = 15 * time.Second

func serveHTTP(ctx context.Context, listener net.Listener, handler http.Handler) error {
	var open sync.WaitGroup
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: drainTimeout,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				open.Add(1)
			case http.StateClosed, http.StateHijacked:
				open.Done()
			}
		},
	}
	// Server.Shutdown would drop a connection that is accepted and not yet read.
	server.SetKeepAlivesEnabled(false)
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	if err := server.Serve(listener); !errors.Is(err, net.ErrClosed) {
		return err
	}
	defer time.AfterFunc(drainTimeout, func() { server.Close() }).Stop()
	open.Wait()
	return nil
}
