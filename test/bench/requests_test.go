package bench

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

// reply is what the backend has under a name, on every route.
type reply struct {
	name string
	body []byte
}

func filler(name string, size int) reply {
	return reply{name, bytes.Repeat([]byte("0123456789abcdef"), size/16)}
}

var (
	small    = filler("small", 64)
	medium   = filler("medium", 16<<10)
	megabyte = filler("megabyte", 1_000_000)
	mebibyte = filler("mebibyte", 1<<20)
)

type protocol struct {
	scheme, alpn string
}

var (
	plainHTTP1 = protocol{"http", "http/1.1"}
	tlsHTTP1   = protocol{"https", "http/1.1"}
	tlsHTTP2   = protocol{"https", "h2"}
)

func (p protocol) address(s *server) string {
	if p == plainHTTP1 {
		return fmt.Sprint("127.0.0.1:", s.plain)
	}
	return fmt.Sprint("127.0.0.1:", s.tls)
}

// url is that of a reply on the first route.
func (p protocol) url(r reply) string {
	return p.scheme + "://" + route{}.Host() + route{}.Prefix() + "/" + r.name
}

// browserHeaders are those with which Chrome follows a link. In HTTP/2 it gives each cookie a field of its own.
func (p protocol) browserHeaders() []string {
	headers := []string{
		`sec-ch-ua: "Google Chrome";v="141", "Not?A_Brand";v="8", "Chromium";v="141"`,
		"sec-ch-ua-mobile: ?0",
		`sec-ch-ua-platform: "Windows"`,
		"Upgrade-Insecure-Requests: 1",
		"User-Agent: Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/141.0.0.0 Safari/537.36",
		"Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,image/apng,*/*;q=0.8," +
			"application/signed-exchange;v=b3;q=0.7",
		"Sec-Fetch-Site: same-origin",
		"Sec-Fetch-Mode: navigate",
		"Sec-Fetch-User: ?1",
		"Sec-Fetch-Dest: document",
		"Referer: https://app0.bench.test/account/orders",
		"Accept-Encoding: gzip, deflate, br, zstd",
		"Accept-Language: en-US,en;q=0.9",
	}
	cookies := []string{"session=7c1e9a40d35b48f2a6e08b7d91c4f35e", "_ga=GA1.1.1408273651.1767225600", "theme=dark"}
	if p != tlsHTTP2 {
		return append(headers, "Cookie: "+strings.Join(cookies, "; "))
	}
	for _, cookie := range cookies {
		headers = append(headers, "Cookie: "+cookie)
	}
	return append(headers, "Priority: u=0, i")
}

// browser is one connection to a server.
type browser struct {
	*http.ClientConn
	protocol protocol
	received atomic.Int64 // bytes
}

type countedConn struct {
	net.Conn
	received *atomic.Int64
}

func (c countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.received.Add(int64(n))
	return n, err
}

func (s *server) connect(p protocol) (b *browser, err error) {
	b = &browser{protocol: p}
	transport := &http.Transport{
		Protocols:             new(http.Protocols),
		TLSClientConfig:       &tls.Config{ServerName: route{}.Host(), InsecureSkipVerify: true},
		ResponseHeaderTimeout: 10 * time.Second,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return countedConn{conn, &b.received}, err
		},
	}
	transport.Protocols.SetHTTP1(p != tlsHTTP2)
	transport.Protocols.SetHTTP2(p == tlsHTTP2)
	b.ClientConn, err = transport.NewClientConn(context.Background(), p.scheme, p.address(s))
	return b, err
}

// get asks the first route for a reply, and returns the body as it came.
func (b *browser) get(r reply, headers ...string) (*http.Response, []byte, error) {
	req, err := http.NewRequest(http.MethodGet, b.protocol.url(r), nil)
	if err != nil {
		return nil, nil, err
	}
	for _, line := range b.protocol.browserHeaders() {
		name, value, _ := strings.Cut(line, ": ")
		req.Header.Add(name, value)
	}
	for _, line := range headers {
		name, value, _ := strings.Cut(line, ": ")
		req.Header.Set(name, value)
	}
	resp, err := b.RoundTrip(req)
	if err != nil {
		return nil, nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return resp, body, err
}

// expect is get, for a reply that must arrive unchanged.
func (b *browser) expect(r reply, headers ...string) (*http.Response, error) {
	resp, body, err := b.get(r, headers...)
	if err == nil && (resp.StatusCode != http.StatusOK || !bytes.Equal(body, r.body)) {
		return nil, fmt.Errorf("%s: got %s with %d bytes: %.80q", r.name, resp.Status, len(body), body)
	}
	return resp, err
}

// fetch expects a reply on a connection of its own, and says how many bytes that connection received.
func (s *server) fetch(p protocol, r reply, headers ...string) (resp *http.Response, received int, err error) {
	b, err := s.connect(p)
	if err != nil {
		return nil, 0, err
	}
	defer b.Close()
	resp, err = b.expect(r, headers...)
	return resp, int(b.received.Load()), err
}
