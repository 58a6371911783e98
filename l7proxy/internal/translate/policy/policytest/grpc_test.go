package policytest

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const (
	grpcPath = "/grpc.health.v1.Health"
	h2c      = "kubernetes.io/h2c"
)

// grpcBackend answers by the name of the service that it is asked about.
type grpcBackend struct {
	grpc_health_v1.UnimplementedHealthServer
	*backend
	sick  atomic.Bool
	calls atomic.Int64
}

func newGRPCBackend(t *testing.T, options ...grpc.ServerOption) *grpcBackend {
	l, server := listen(t, "127.0.0.1:0"), grpc.NewServer(options...)
	b := &grpcBackend{backend: &backend{address: l.Addr().String()}}
	grpc_health_v1.RegisterHealthServer(server, b)
	go func() { _ = server.Serve(l) }() // until Stop
	t.Cleanup(server.Stop)
	return b
}

func (b *grpcBackend) Check(ctx context.Context, req *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	err := grpc.SetTrailer(ctx, metadata.Pairs("x-backend", b.address))
	switch service := req.GetService(); {
	case service == "missing":
		return nil, status.Error(codes.NotFound, "no such service")
	case service == "flaky" && b.calls.Add(1) == 1:
		return nil, status.Error(codes.Unavailable, "try again")
	case service == "probed" && b.sick.Load():
		return &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_NOT_SERVING}, err
	}
	return &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_SERVING}, err
}

func (b *grpcBackend) Watch(_ *grpc_health_v1.HealthCheckRequest, stream grpc_health_v1.Health_WatchServer) error {
	stream.SetTrailer(metadata.Pairs("x-backend", b.address))
	return errors.Join(stream.Send(new(grpc_health_v1.HealthCheckResponse)), stream.Send(new(grpc_health_v1.HealthCheckResponse)))
}

func (p *proxy) grpc() grpc_health_v1.HealthClient {
	conn, err := grpc.NewClient("passthrough:///"+p.address(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(p.t, err)
	p.t.Cleanup(func() { conn.Close() })
	return grpc_health_v1.NewHealthClient(conn)
}

func call(t *testing.T, client grpc_health_v1.HealthClient, service string) (code codes.Code, backend string) {
	var trailer metadata.MD
	_, err := client.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: service}, grpc.Trailer(&trailer))
	return status.Code(err), append(trailer.Get("x-backend"), "")[0]
}

func TestGRPCKeepsItsStatusAndTrailers(t *testing.T) {
	t.Parallel()
	b := newGRPCBackend(t)
	client := newProxy(t).serve(routeTo(grpcPath, "rpc", h2c, b.backend), traffic(gateway, "retry: {}, compressor: "+allEncodings+`,
		responseOverride: [{match: {statusCodes: [{type: Range, range: {start: 200, end: 599}}]}, response: {body: {inline: page}}}]`)).grpc()
	for service, want := range map[string]codes.Code{"": codes.OK, "missing": codes.NotFound, "flaky": codes.OK} {
		code, backend := call(t, client, service)
		equal(t, "status for "+service, code, want)
		equal(t, "trailer for "+service, backend, b.address)
	}
	stream, err := client.Watch(t.Context(), new(grpc_health_v1.HealthCheckRequest))
	check(t, err)
	for _, want := range []error{nil, nil, io.EOF} {
		_, err := stream.Recv()
		equal(t, "stream", err, want)
	}
	equal(t, "the stream's trailers", len(stream.Trailer().Get("x-backend")), 1)
}

func TestGRPCCallersGetRefusalsAsStatuses(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	for spec, want := range map[string]codes.Code{
		"faultInjection: {abort: {grpcStatus: 7}}":            codes.PermissionDenied,
		limits("local", "{limit: {requests: 0, unit: Year}}"): codes.Unavailable,
	} {
		code, _ := call(t, p.serve(traffic(gateway, spec)).grpc(), "")
		equal(t, spec, code, want)
	}
}

func TestGRPCHealthCheck(t *testing.T) {
	t.Parallel()
	well, other := newGRPCBackend(t), newGRPCBackend(t)
	client := newProxy(t).serve(routeTo(grpcPath, "rpc", h2c, well.backend, other.backend), traffic("HTTPRoute/c",
		"loadBalancer: {type: RoundRobin}, healthCheck: {active: {type: GRPC, interval: 20ms, timeout: 30s, grpc: {service: probed}}}")).grpc()
	for _, sick := range []bool{false, true, false} {
		other.sick.Store(sick)
		eventually(t, "the verdict", func() bool {
			_, first := call(t, client, "")
			_, second := call(t, client, "")
			return sick && first == well.address && second == well.address || !sick && first != second
		})
	}
}
