package health

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"

	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/proto"

	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// maxAnswer is how much of an endpoint's answer is searched.
const maxAnswer = 64 << 10

// probe uses a connection of its own each time, so it also shows that new ones can be made.
func (p *prober) probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, p.config.Timeout)
	defer cancel()
	http2 := p.config.Kind == GRPC || p.config.Kind == HTTP && p.target.Protocol == table.HTTP2
	var alpn []string
	if http2 {
		alpn = []string{"h2"}
	} else if p.config.Kind == HTTP {
		alpn = []string{"http/1.1"}
	}
	conn, err := p.target.Dial(ctx, alpn...)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	switch p.config.Kind {
	case HTTP:
		return p.probeHTTP(ctx, over(conn, http2))
	case GRPC:
		return p.probeGRPC(ctx, over(conn, http2))
	}
	if _, err := conn.Write(p.config.Send); err != nil {
		return err
	}
	return expect(conn, p.config.Expect)
}

// over speaks HTTP on a connection whose TLS handshake, if any, is done.
func over(conn net.Conn, http2 bool) http.RoundTripper {
	protocols := new(http.Protocols)
	protocols.SetHTTP1(!http2)
	protocols.SetUnencryptedHTTP2(http2)
	return &http.Transport{
		Protocols: protocols, DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxAnswer,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return struct{ net.Conn }{conn}, nil },
	}
}

func (p *prober) request(ctx context.Context, method, path string, body io.Reader) (*http.Request, error) {
	address := p.target.Endpoint.Address.String()
	req, err := http.NewRequestWithContext(ctx, method, "http://"+address+path, body)
	if err != nil {
		return nil, err
	}
	req.Host = cmp.Or(p.config.Host, address)
	req.Header.Set("User-Agent", "weft-health-check")
	return req, nil
}

func (p *prober) probeHTTP(ctx context.Context, transport http.RoundTripper) error {
	req, err := p.request(ctx, p.config.Method, p.config.Path, nil)
	if err != nil {
		return err
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if !slices.Contains(p.config.Statuses, resp.StatusCode) {
		return fmt.Errorf("%w: status %d", errRefused, resp.StatusCode)
	}
	return expect(resp.Body, p.config.Expect)
}

// grpcPrefix is the length of a gRPC message's compression flag and size.
const grpcPrefix = 5

func (p *prober) probeGRPC(ctx context.Context, transport http.RoundTripper) error {
	question, err := proto.Marshal(&grpc_health_v1.HealthCheckRequest{Service: p.config.Service})
	if err != nil {
		return err
	}
	frame := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(question))), question...)
	req, err := p.request(ctx, http.MethodPost, grpc_health_v1.Health_Check_FullMethodName, bytes.NewReader(frame))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/grpc")
	req.Header.Set("TE", "trailers")
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	frame, err = io.ReadAll(io.LimitReader(resp.Body, maxAnswer))
	if err != nil {
		return err
	}
	if code := cmp.Or(resp.Trailer.Get("grpc-status"), resp.Header.Get("grpc-status")); code != "0" || len(frame) < grpcPrefix {
		return fmt.Errorf("%w: HTTP status %d, gRPC status %q", errRefused, resp.StatusCode, code)
	}
	var answer grpc_health_v1.HealthCheckResponse
	if err := proto.Unmarshal(frame[grpcPrefix:], &answer); err != nil {
		return err
	}
	if answer.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
		return fmt.Errorf("%w: %s", errRefused, answer.GetStatus())
	}
	return nil
}

// expect reads only until want has appeared, since the endpoint may never close.
func expect(r io.Reader, want []byte) error {
	var seen []byte
	var err error
	for !bytes.Contains(seen, want) {
		if errors.Is(err, io.EOF) || len(seen) >= maxAnswer {
			return errors.New("the answer lacks the expected bytes")
		} else if err != nil {
			return err
		}
		var n int
		seen = slices.Grow(seen, 1024)
		n, err = r.Read(seen[len(seen):cap(seen)])
		seen = seen[:len(seen)+n]
	}
	return nil
}
