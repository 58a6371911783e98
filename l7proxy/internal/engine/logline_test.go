package engine

import (
	"bytes"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

func TestALogLineIsWhatSlogWouldWrite(t *testing.T) {
	var got, want bytes.Buffer
	reference := slog.NewJSONHandler(&want, nil)
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"plain", `"`, `\`, "\n", "\r", "\t", "<&>", "é", "\u2028", "\u2029", "\ufffd", "😀", "\xf0\x9f"}
	addresses := []netip.Addr{{}, loopback, netip.MustParseAddr("::ffff:192.0.2.1"), netip.MustParseAddr(`fe80::1%a"b`)}
	for i := range 5000 {
		var text []byte
		for range random.IntN(4) {
			text = append(append(text, pieces[random.IntN(len(pieces))]...), byte(random.Uint32()))
		}
		now := time.Unix(random.Int64N(1<<32), random.Int64N(1e9)).In(time.FixedZone("", i%3*3600))
		took, number := time.Duration(random.Int64N(1<<random.IntN(50))), random.Int64()
		endpoint := netip.AddrPortFrom(addresses[i%len(addresses)], uint16(i))

		line := startLine(now, "request")
		logText(line, "text", text)
		line.number("number", number)
		line.milliseconds("took", took)
		line.address("address", endpoint.Addr())
		line.optionalEndpoint("endpoint", endpoint)
		line.end(&got)

		record := slog.NewRecord(now, slog.LevelInfo, "request", 0)
		record.Add("text", string(text), "number", number, "took", float64(took.Microseconds())/1000, "address", endpoint.Addr().String())
		if endpoint.IsValid() {
			record.Add("endpoint", endpoint.String())
		}
		check(t, reference.Handle(t.Context(), record))
		if got.String() != strings.Replace(want.String(), `"level":"INFO",`, "", 1) {
			t.Fatalf("got  %swant %s", &got, &want)
		}
		got.Reset()
		want.Reset()
	}
}

func BenchmarkAccessLog(b *testing.B) {
	e, err := New(Config{AccessLog: io.Discard})
	if err != nil {
		b.Fatal(err)
	}
	req := &message.Request{
		Method: "GET", Version: message.HTTP11, Host: []byte("shop.example.com"), Path: []byte("/api/v1/cart"), Start: time.Now(),
		Client: loopback, Endpoint: netip.MustParseAddrPort("10.16.0.12:8080"), Attempts: 1,
		Route: message.Route{Listener: "shop/edge/https", Rule: "httproute/shop/cart/rule/0"},
	}
	req.Header.Add("user-agent", "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/141.0.0.0 Safari/537.36")
	req.Header.Add("x-request-id", "0b0e7f8e-51c4-4d0c-9d5e-7a1f3c2b9e64")
	result := message.Result{Response: &message.Response{Status: 200}, BytesSent: 64}
	b.ReportAllocs()
	for b.Loop() {
		e.logWhenDone(req)
		req.Finish(result)
	}
}
