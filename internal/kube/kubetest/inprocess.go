package kubetest

import (
	"context"
	"io"
	"net/http"

	"k8s.io/client-go/rest"

	"github.com/weftnet/weft/internal/kube"
)

// InProcessClient returns a client that uses no socket, so that testing/synctest can tell when all is quiet.
func (s *Server) InProcessClient() *kube.Client {
	s.t.Helper()
	client, err := kube.NewClient(&rest.Config{Host: "http://api.test", QPS: -1, Transport: inProcess{s}})
	if err != nil {
		s.t.Fatal(err)
	}
	return client
}

type inProcess struct{ server *Server }

func (t inProcess) RoundTrip(r *http.Request) (*http.Response, error) {
	body, pipe := io.Pipe()
	w := &streamedResponse{PipeWriter: pipe, started: make(chan struct{})}
	w.response = &http.Response{Header: http.Header{}, Body: body, Request: r}
	stop := context.AfterFunc(r.Context(), func() { pipe.CloseWithError(r.Context().Err()) })
	go func() {
		defer stop()
		defer func() { pipe.CloseWithError(r.Context().Err()) }()
		defer w.Flush()
		t.server.answer(w, r)
	}()
	select {
	case <-w.started:
		return w.response, nil
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
}

// streamedResponse is an http.ResponseWriter whose client reads the body as it is written.
type streamedResponse struct {
	*io.PipeWriter
	response *http.Response
	started  chan struct{}
}

func (w *streamedResponse) Header() http.Header { return w.response.Header }

func (w *streamedResponse) WriteHeader(status int) {
	if w.response.StatusCode == 0 {
		w.response.StatusCode = status
		close(w.started)
	}
}

func (w *streamedResponse) Flush() { w.WriteHeader(http.StatusOK) }

func (w *streamedResponse) Write(data []byte) (int, error) {
	w.Flush()
	return w.PipeWriter.Write(data)
}
