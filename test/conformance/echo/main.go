// Command echo stands in for the image echo-advanced, which the mesh conformance tests run
// and the lab cannot fetch. It prints the lines that those tests parse, and no others.
//
// Under the name "client" it makes requests. Otherwise it serves the ports that the suite's Services lead to.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
)

const timeout = 5 * time.Second

func main() {
	run := serve
	if filepath.Base(os.Args[0]) == "client" {
		run = call
	}
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

type namedServer struct {
	grpc_health_v1.UnimplementedHealthServer
	hostname string
}

func (s namedServer) Check(ctx context.Context, _ *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	return &grpc_health_v1.HealthCheckResponse{}, grpc.SetHeader(ctx, metadata.Pairs("hostname", s.hostname))
}

func (s namedServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintf(w, "Hostname=%s\nHost=%s\nURL=%s\nMethod=%s\n", s.hostname, r.Host, r.RequestURI, r.Method)
	printHeader(w, "RequestHeader", r.Header)
}

func printHeader(w io.Writer, kind string, header http.Header) {
	for name, values := range header {
		for _, value := range values {
			fmt.Fprintf(w, "%s=%s:%s\n", kind, name, value)
		}
	}
}

func serve() error {
	hostname, err := os.Hostname()
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", ":7070")
	if err != nil {
		return err
	}
	named, rpc, failed := namedServer{hostname: hostname}, grpc.NewServer(), make(chan error)
	grpc_health_v1.RegisterHealthServer(rpc, named)
	go func() { failed <- rpc.Serve(listener) }()
	go func() { failed <- http.ListenAndServe(":8080", named) }()
	return <-failed
}

func call() error {
	method, count := pflag.String("method", http.MethodGet, ""), pflag.Int("count", 1, "")
	headers := pflag.StringArrayP("header", "H", nil, "")
	pflag.Parse()
	once := func() error { return callHTTP(*method, pflag.Arg(0), *headers) }
	if target, ok := strings.CutPrefix(pflag.Arg(0), "grpc://"); ok {
		conn, err := grpc.NewClient("passthrough:///"+target, grpc.WithTransportCredentials(insecure.NewCredentials()))
		if err != nil {
			return err
		}
		defer conn.Close()
		once = func() error { return callGRPC(conn) }
	}
	for range *count {
		if err := once(); err != nil {
			return err
		}
		fmt.Println()
	}
	return nil
}

func callHTTP(method, url string, headers []string) error {
	request, err := http.NewRequest(method, url, nil)
	if err != nil {
		return err
	}
	for _, header := range headers {
		if name, value, _ := strings.Cut(header, ":"); strings.EqualFold(name, "host") {
			request.Host = value
		} else {
			request.Header.Add(name, value)
		}
	}
	client := http.Client{Timeout: timeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	fmt.Printf("StatusCode=%d\n", response.StatusCode)
	printHeader(os.Stdout, "ResponseHeader", response.Header)
	_, err = io.Copy(os.Stdout, response.Body)
	return err
}

func callGRPC(conn *grpc.ClientConn) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	var header metadata.MD
	if _, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{}, grpc.Header(&header)); err != nil {
		return err
	}
	fmt.Printf("StatusCode=%d\nHostname=%s\n", http.StatusOK, strings.Join(header["hostname"], ","))
	return nil
}
