package engine

import (
	"bytes"
	"slices"
	"testing"

	"golang.org/x/net/http2"
)

// These are the points on which h2spec 2.6 asks more than 2.2.1 does.
func TestWhatLaterH2specVersionsAsk(t *testing.T) {
	t.Parallel()
	s := newSite(t, Limits{}).route(answer("ok"))
	getWith := func(tail []byte) func(*peer) {
		return func(p *peer) {
			block := slices.Concat([]byte{0x82, 0x84, 0x86, 0x01, 1, 'a'}, tail) // leaves the dynamic table empty
			p.raw(http2.FrameHeaders, http2.FlagHeadersEndHeaders|http2.FlagHeadersEndStream, 1, block)
		}
	}
	// In Huffman's code "a" is 00011 and EOS is thirty ones, so these are "a", EOS, "a" with no padding.
	aroundEOS := []byte{0b00011_111, 0xff, 0xff, 0xff, 0b111_00011}
	for name, test := range map[string]struct {
		send func(*peer)
		want string
	}{
		"a literal to be indexed, whose name is in no table": {getWith(append(appendPrefixed(nil, 0x40, 63, 70), 0)), "COMPRESSION_ERROR"},
		"EOS inside a value":               {getWith(append([]byte{0, 1, 'a', 0x80 | 5}, aroundEOS...)), "COMPRESSION_ERROR"},
		"a PING of six bytes, on stream 0": {func(p *peer) { p.raw(http2.FramePing, 0, 0, make([]byte, 6)) }, "FRAME_SIZE_ERROR"},
	} {
		for _, h := range hops[2:] {
			p := newPeer(t, s.over(h, s.socket(h)), newDice(1, nil), 1)
			test.send(p)
			equal(t, name+": the connection lives", p.ping(), false)
			p.locked(func() { equal(t, name, p.goAway, test.want) })
			p.conn.Close()
		}
	}
}

func TestAWrongPrefaceAfterALPNGetsGoAway(t *testing.T) {
	t.Parallel()
	s, h := newSite(t, Limits{}).route(answer("ok")), hops[3]
	conn := s.over(h, s.socket(h))
	must(conn.Write(bytes.ToLower([]byte(http2.ClientPreface))))(t)
	for framer := http2.NewFramer(nil, conn); ; {
		if away, ok := must(framer.ReadFrame())(t).(*http2.GoAwayFrame); ok {
			equal(t, "code", away.ErrCode, http2.ErrCodeProtocol)
			return
		}
	}
}

// An encoder whose table has shrunk and grown since its last block states both sizes (RFC 7541, section 4.2).
func TestABlockMayStartWithTwoTableSizes(t *testing.T) {
	t.Parallel()
	f := serveRules(t, answer("ok")).wire().frames()
	equal(t, "first", f.outcome(f.request("GET", "/", "a: b")), "200")
	f.encoder.SetMaxDynamicTableSize(100) // which keeps some entries
	f.encoder.SetMaxDynamicTableSize(firstTableSize)
	equal(t, "second", f.outcome(f.request("GET", "/", "a: b")), "200")
}
