package bench

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"testing"

	"google.golang.org/grpc"
	testpb "google.golang.org/grpc/interop/grpc_testing"
)

// backendVariable makes this program a backend. It holds the kind, and the port.
const backendVariable = "WEFT_BENCH_BACKEND"

func playBackend() {
	var kind, port string
	if _, err := fmt.Sscan(os.Getenv(backendVariable), &kind, &port); err != nil {
		return
	}
	listener, err := net.Listen("tcp", "127.0.0.1:"+port)
	if err != nil {
		log.Fatal(err)
	}
	if kind == "grpc" {
		server := grpc.NewServer()
		testpb.RegisterTestServiceServer(server, echoService{})
		log.Fatal(server.Serve(listener))
	}
	log.Fatal(http.Serve(listener, http.HandlerFunc(takeUpload)))
}

// goBackend starts a backend of a kind that nginx cannot be, and returns its port.
func (s *site) goBackend(t *testing.T, kind string) int {
	backend := newServer(t, kind)
	program, err := os.Executable()
	must(t, err)
	cmd := command(t, s.loadCPU, program)
	cmd.Env = append(os.Environ(), fmt.Sprintf("%s=%s %d", backendVariable, kind, backend.plain))
	backend.startUntil(t, s.machine, cmd, func() error {
		conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", backend.plain))
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return backend.plain
}

type echoService struct {
	testpb.UnimplementedTestServiceServer
}

func (echoService) UnaryCall(_ context.Context, req *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	return &testpb.SimpleResponse{Payload: req.GetPayload()}, nil
}

// takeUpload answers once it has the whole body, whose size is in the query.
func takeUpload(w http.ResponseWriter, r *http.Request) {
	size, err := io.Copy(io.Discard, r.Body)
	if err != nil || r.Method == http.MethodPost && r.URL.RawQuery != fmt.Sprint(size) {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	_, _ = w.Write(small.body) // a client that has gone reads no answer
}
