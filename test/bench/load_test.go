package bench

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/protobuf/proto"
)

// round is what a proxy did in one turn.
type round struct {
	requests  int
	took, cpu time.Duration
}

// rate is in requests a second, and cost in CPU microseconds a request.
func (r round) rate() float64 { return float64(r.requests) / r.took.Seconds() }
func (r round) cost() float64 { return r.cpu.Seconds() * 1e6 / float64(r.requests) }

// workload loads a proxy for one round. It gets the proxy's last round, which is zero for the warm-up.
// A failed request, or a reply of the wrong size, fails the test.
type workload func(t *testing.T, m *machine, proxy *server, last round) round

var wrkReport = regexp.MustCompile(`(\d+) replies, (\d+) bytes, (\d+) microseconds, 0 failures`)

// everyRoute has wrk go round all the proxy's routes on 64 HTTP/1.1 connections, for a second.
func everyRoute(r reply, connection string) workload {
	const connections = 64
	connection = "Connection: " + connection
	return func(t *testing.T, m *machine, proxy *server, _ round) round {
		resp, size, err := proxy.fetch(plainHTTP1, r, connection)
		must(t, err)
		if resp.Close != strings.HasSuffix(connection, "close") {
			t.Fatalf("%s ignores %q", proxy.name, connection)
		}
		report := generate(t, m, wrkReport, "wrk", slices.Concat([]string{
			"-t1", fmt.Sprint("-c", connections), "-d1s", "--timeout=30s", "-s", "testdata/routes.lua",
			"http://" + plainHTTP1.address(proxy), "--", proxy.requests, r.name, connection,
		}, plainHTTP1.browserHeaders())...)
		requests, received := int(report[0]), int(report[1])
		// wrk counts heads too, where a number's length may vary, and the replies that the round's end cuts off.
		const slack = 4
		if received < requests*(size-slack) || received > (requests+connections)*(size+slack) {
			t.Fatalf("%s sent %d bytes in %d replies, want %d in each", proxy.name, received, requests, size)
		}
		return round{requests: requests, took: time.Duration(report[2]) * time.Microsecond}
	}
}

// h2load is a load on the first hostname. A round has a fixed number of requests, so none is cut off.
type h2load struct {
	protocol             protocol
	connections, streams int
	reply                reply
	length               time.Duration // of a round, roughly
	// These replace a browser's GET for the reply.
	url     string
	headers []string
	upload  []byte
}

const usualLength = 800 * time.Millisecond

// usualLoad has 64 requests under way.
func usualLoad(p protocol, r reply) h2load {
	load := h2load{protocol: p, connections: 64, streams: 1, reply: r, length: usualLength}
	if p == tlsHTTP2 {
		load.connections, load.streams = 8, 8
	}
	return load
}

func (l h2load) run(t *testing.T, m *machine, proxy *server, last round) round {
	if last.requests == 0 && l.upload == nil {
		_, _, err := proxy.fetch(l.protocol, l.reply)
		must(t, err)
	}
	return l.sendChecked(t, m, proxy, l.requestsAfter(last))
}

func (l h2load) requestsAfter(last round) int {
	if last.requests == 0 {
		return min(4000, 200<<20/(len(l.reply.body)+len(l.upload)))
	}
	return max(l.connections*l.streams, int(last.rate()*l.length.Seconds()))
}

func (l h2load) sendChecked(t *testing.T, m *machine, proxy *server, requests int, options ...string) round {
	done, received := l.send(t, m, proxy, requests, options...)
	if received != requests*len(l.reply.body) {
		t.Fatalf("%s sent %d bytes in %d bodies, want %d in each", proxy.name, received, requests, len(l.reply.body))
	}
	return done
}

// send also returns the size of all the replies' bodies.
func (l h2load) send(t *testing.T, m *machine, proxy *server, requests int, options ...string) (done round, received int) {
	// Given a choice, the proxies would pick different ciphers and groups.
	const cipher = "TLS_AES_128_GCM_SHA256"
	args := slices.Clone(options)
	args = append(args, "-t1", fmt.Sprint("-n", requests), fmt.Sprint("-c", l.connections), fmt.Sprint("-m", l.streams),
		"--connection-inactivity-timeout=30", "--tls13-ciphers="+cipher, "--groups=X25519", "--connect-to="+l.protocol.address(proxy))
	if l.protocol == tlsHTTP2 {
		args = append(args, "--window-bits=23", "--connection-window-bits=24", "--header-table-size=64K") // near Chrome's
	} else {
		args = append(args, "--h1")
	}
	if l.headers == nil {
		l.headers = l.protocol.browserHeaders()
	}
	for _, header := range l.headers {
		args = append(args, "-H", header)
	}
	if l.upload != nil {
		args = append(args, "-d", m.write(t, "upload", string(l.upload)))
	}
	args = append(args, cmp.Or(l.url, l.protocol.url(l.reply)))

	pattern := fmt.Sprintf(`Application protocol: %s\n.*finished in \S+ ([\d.]+) req/s.* %d succeeded, 0 failed.*codes: %[2]d 2xx.*\((\d+)\) data`,
		l.protocol.alpn, requests)
	if l.protocol != plainHTTP1 {
		pattern = "Cipher: " + cipher + ".*" + pattern
	}
	report := generate(t, m, regexp.MustCompile("(?s)"+pattern), "h2load", args...)
	return round{requests: requests, took: time.Duration(float64(requests) / report[0] * float64(time.Second))}, int(report[1])
}

// unaryCalls echo 64 bytes. h2load knows nothing of gRPC, so a real client makes a call before each round.
func unaryCalls(t *testing.T, m *machine, proxy *server, last round) round {
	const host = "grpc.bench.test"
	request := &testpb.SimpleRequest{Payload: &testpb.Payload{Body: small.body}}
	conn, err := grpc.NewClient("passthrough:///"+tlsHTTP2.address(proxy), grpc.WithAuthority(host), grpc.WithNoProxy(),
		grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{InsecureSkipVerify: true})))
	must(t, err)
	defer conn.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	response, err := testpb.NewTestServiceClient(conn).UnaryCall(ctx, request)
	if err != nil || !proto.Equal(response.GetPayload(), request.GetPayload()) {
		t.Fatalf("a call through %s: %v, %v", proxy.name, response, err)
	}

	framed := func(message proto.Message) []byte {
		encoded, err := proto.Marshal(message)
		must(t, err)
		return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(encoded))), encoded...)
	}
	load := usualLoad(tlsHTTP2, reply{body: framed(response)})
	load.url, load.upload = "https://"+host+testpb.TestService_UnaryCall_FullMethodName, framed(request)
	load.headers = []string{"content-type: application/grpc", "te: trailers", "user-agent: grpc-go/" + grpc.Version}
	return load.run(t, m, proxy, last)
}

// generate runs a load generator, whose output must match report, and returns the numbers that report captures.
func generate(t *testing.T, m *machine, report *regexp.Regexp, program string, args ...string) (numbers []float64) {
	out, err := command(t, m.loadCPU, program, args...).CombinedOutput()
	match := report.FindSubmatch(out)
	if err != nil || match == nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
	for _, text := range match[1:] {
		number, err := strconv.ParseFloat(string(text), 64)
		must(t, err)
		numbers = append(numbers, number)
	}
	return numbers
}
