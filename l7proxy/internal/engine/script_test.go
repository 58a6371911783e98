package engine

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"
	"golang.org/x/net/http2"
)

// misstep is a way to break HTTP/2, on a stream of its own.
type misstep struct {
	name   string
	commit func(p *peer, s *peerStream)
	// differs is nil if the proxy must do as x/net does.
	differs *difference
}

// difference is where the proxy departs from x/net on purpose. Sections are those of RFC 9113.
type difference struct {
	outcomes []string // any of them
	reason   string
}

func differs(reason string, outcomes ...string) *difference { return &difference{outcomes, reason} }

// move is one step of a script, and what came of it.
type move struct {
	name, outcome string
	differs       *difference
}

// agree compares the proxy's moves with x/net's, up to where one of them has ended the connection.
func agree(t *testing.T, got, reference []move) {
	t.Helper()
	var story strings.Builder
	for i := range min(len(got), len(reference)) {
		m, want := got[i], reference[i]
		fmt.Fprintf(&story, "\n%s -> %.40q", m.name, m.outcome)
		switch {
		case m.name != want.name:
			t.Fatalf("x/net was sent %q in place of the last of:%s", want.name, &story)
		case m.differs != nil && !slices.Contains(m.differs.outcomes, m.outcome):
			t.Fatalf("want one of %q (%s) from the last of:%s", m.differs.outcomes, m.differs.reason, &story)
		case m.differs == nil && m.outcome != want.outcome:
			t.Fatalf("-x/net +proxy:\n%s\nfrom the last of:%s", gocmp.Diff(want.outcome, m.outcome), &story)
		}
	}
}

// script is what scripted clients and backends have in common. They make one move at a time, and wait for all that comes of it.
type script struct {
	*peer
	moves   []move
	pending []*unfinished
}

// player is the rest of a script. Each method reports whether the connection lives.
type player interface {
	// begin sends a message, or its head.
	begin() bool
	complete(u *unfinished) bool
	stumble(m misstep) bool
	// note ends a move, which was the last on s unless that is nil.
	note(name string, s *peerStream, differs *difference) bool
}

// unfinished is a message whose head has been sent. It keeps its last byte to the end, so that nobody takes it for whole.
type unfinished struct {
	stream *peerStream
	letter
}

// play makes rounds of valid moves, with a misstep between each two.
func (c *script) play(role player, rounds, steps int, missteps []misstep) []move {
	alive := true
	for round := 0; round < rounds && alive; round++ {
		alive = round == 0 || role.stumble(pick(c.dice, missteps...))
		for i := 0; i < steps && alive; i++ {
			alive = c.step(role)
		}
	}
	for _, u := range c.pending {
		alive = alive && role.complete(u)
	}
	return c.moves
}

func (c *script) step(role player) bool {
	kind := c.dice.roll(5)
	switch {
	case kind == 0, len(c.pending) == 0 && kind > 1:
		return role.begin()
	case len(c.pending) == 0:
		return role.note(c.chatter(nil), nil, nil)
	}
	at := c.dice.roll(len(c.pending))
	u := c.pending[at]
	switch kind {
	case 1:
		return role.note(c.chatter(u.stream), nil, nil)
	case 2:
		n := c.dice.roll(max(len(u.body), 1))
		c.sendData(u.stream, u.body[:n], false)
		u.body = u.body[n:]
		return role.note("data", nil, nil)
	}
	c.pending = slices.Delete(c.pending, at, at+1)
	return role.complete(u)
}

// chatter sends something that is allowed, and that ends no stream. It returns its name.
func (c *script) chatter(s *peerStream) (name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	d, id := c.dice, uint32(0)
	if s != nil {
		id = s.id
	}
	switch kind := d.roll(6); {
	case kind == 0:
		c.proposeAtRandom()
		c.wait(func() bool { return c.proposed == nil })
		return "settings"
	case kind == 1:
		c.propose(http2.Setting{ID: 0xf0f0, Val: math.MaxUint32})
		c.wait(func() bool { return c.proposed == nil })
		return "an unknown setting"
	case kind == 2:
		c.queue(http2.FramePriority, 0, pick(d, cmp.Or(id, 1), 1, 1001), append(word(pick[uint32](d, 0, 1<<31, 2001)), 7))
		return "a priority"
	case kind == 3 && s != nil:
		c.grant(s, 1+d.roll(100_000))
		return "a stream's window"
	case kind == 4:
		c.granted += 1000
		c.queue(http2.FrameWindowUpdate, 0xff, 1<<31, word(1<<31|1000))
		return "the connection's window, with unknown flags and reserved bits"
	}
	c.queue(0xf0, http2.Flags(d.roll(256)), pick(d, 0, id, 1001), d.noise(d.size(firstFrameSize)))
	return "an unknown frame"
}

func sends(kind http2.FrameType, flags http2.Flags, payload ...byte) func(*peer, *peerStream) {
	return func(p *peer, s *peerStream) { p.raw(kind, flags, s.id, payload) }
}

func sendsOn(id uint32, kind http2.FrameType, flags http2.Flags, payload ...byte) func(*peer, *peerStream) {
	return func(p *peer, _ *peerStream) { p.raw(kind, flags, id, payload) }
}

func sendsSetting(id http2.SettingID, value uint32) func(*peer, *peerStream) {
	return sendsOn(0, http2.FrameSettings, 0, setting(id, value)...)
}

func inTurn(steps ...func(*peer, *peerStream)) func(*peer, *peerStream) {
	return func(p *peer, s *peerStream) {
		for _, step := range steps {
			step(p, s)
		}
	}
}

// sendsFields takes them as "name: value".
func sendsFields(end bool, fields ...string) func(*peer, *peerStream) {
	return func(p *peer, s *peerStream) { p.sendWhole(s, listOf(fields...), end) }
}

func sendsData(end bool, text string) func(*peer, *peerStream) {
	return func(p *peer, s *peerStream) {
		p.locked(func() {
			p.queue(http2.FrameData, flagIf(end, http2.FlagDataEndStream), s.id, []byte(text))
			s.sent = end
		})
	}
}

// idleID is a stream that no script opens.
const idleID = 9999

// framingMissteps are wrong in either direction. Their stream has been opened, and its head sent.
func framingMissteps() []misstep {
	const endHeaders = http2.FlagHeadersEndHeaders
	badBlock := func(block string) func(*peer, *peerStream) {
		return sends(http2.FrameHeaders, endHeaders|http2.FlagHeadersEndStream, []byte(block)...)
	}
	openBlock, eight := sends(http2.FrameHeaders, http2.FlagHeadersEndStream), make([]byte, 8)
	return []misstep{
		{name: "DATA on stream 0", commit: sendsOn(0, http2.FrameData, 0, 'a')},
		{name: "HEADERS on stream 0", commit: sendsOn(0, http2.FrameHeaders, endHeaders, 0x90)},
		{name: "PRIORITY on stream 0", commit: sendsOn(0, http2.FramePriority, 0, 0, 0, 0, 1, 0)},
		{name: "RST_STREAM on stream 0", commit: sendsOn(0, http2.FrameRSTStream, 0, word(8)...)},
		{name: "SETTINGS on a stream", commit: sends(http2.FrameSettings, 0)},
		{name: "PING on a stream", commit: sends(http2.FramePing, 0, eight...)},
		{name: "GOAWAY on a stream", commit: sends(http2.FrameGoAway, 0, eight...)},
		{name: "DATA on an idle stream", commit: sendsOn(idleID, http2.FrameData, 0, 'a')},
		{name: "PUSH_PROMISE", commit: sends(http2.FramePushPromise, endHeaders, 0, 0, 0, 2, 0x82)},

		{name: "a short PING", commit: sendsOn(0, http2.FramePing, 0, eight[:7]...)},
		{name: "a short GOAWAY", commit: sendsOn(0, http2.FrameGoAway, 0, eight[:7]...)},
		{name: "short SETTINGS", commit: sendsOn(0, http2.FrameSettings, 0, eight[:5]...)},
		{name: "a long RST_STREAM", commit: sends(http2.FrameRSTStream, 0, eight...)},
		{name: "a short WINDOW_UPDATE", commit: sends(http2.FrameWindowUpdate, 0, 0, 0, 1)},
		{name: "an acknowledgement with settings", commit: sendsOn(0, http2.FrameSettings, http2.FlagSettingsAck, setting(3, 1)...)},
		{name: "more padding than DATA", commit: sends(http2.FrameData, http2.FlagDataPadded, 2, 0)},
		{name: "HEADERS beyond the frame size", commit: func(p *peer, s *peerStream) {
			p.locked(func() {
				p.queue(http2.FrameHeaders, endHeaders, s.id, make([]byte, p.theirs[http2.SettingMaxFrameSize]+1))
			})
		}},

		{name: "ENABLE_PUSH of 2", commit: sendsSetting(http2.SettingEnablePush, 2)},
		{name: "too large an initial window", commit: sendsSetting(http2.SettingInitialWindowSize, 1<<31)},
		{name: "too small a frame size", commit: sendsSetting(http2.SettingMaxFrameSize, firstFrameSize-1)},
		{name: "too large a frame size", commit: sendsSetting(http2.SettingMaxFrameSize, 1<<24)},
		{name: "no window for the stream", commit: sends(http2.FrameWindowUpdate, 0, word(0)...)},
		{name: "no window for the connection", commit: sendsOn(0, http2.FrameWindowUpdate, 0, word(0)...)},
		{name: "too much window for the stream", commit: sends(http2.FrameWindowUpdate, 0, word(math.MaxInt32)...)},
		{name: "too much window for the connection", commit: sendsOn(0, http2.FrameWindowUpdate, 0, word(math.MaxInt32)...)},

		{name: "CONTINUATION of nothing", commit: sends(http2.FrameContinuation, endHeaders)},
		{name: "DATA inside a block", commit: inTurn(openBlock, sends(http2.FrameData, 0, 'a'))},
		{name: "an unknown frame inside a block", commit: inTurn(openBlock, sends(0xf0, 0), sends(http2.FrameContinuation, endHeaders))},
		{name: "CONTINUATION on another stream", commit: inTurn(openBlock, sendsOn(idleID, http2.FrameContinuation, endHeaders))},

		{name: "index 0", commit: badBlock("\x80")},
		{name: "the index after the table's last", commit: func(p *peer, s *peerStream) {
			badBlock(string(appendPrefixed(nil, 0x80, 127, 62+len(p.encoder.table))))(p, s)
		}},
		{name: "a name from beyond the table", commit: func(p *peer, s *peerStream) {
			badBlock(string(appendPrefixed(nil, 0, 15, 62+len(p.encoder.table)))+"\x01a")(p, s)
		}},
		{name: "an entry that a smaller table has evicted", commit: badBlock("\x20\xbe")},
		{name: "an entry too large for its table", commit: badBlock("\x3f\x02\x40\x01a\x01b\xbe")},
		{name: "too large a table", commit: badBlock(string(appendTableSize(nil, 1<<24)))},
		{name: "a table size after a field", commit: badBlock("\x3f\x45\x40\x01a\x01b\x20")},
		{name: "an index that overflows", commit: badBlock("\xff" + strings.Repeat("\x80", 9) + "\x02")},
		{name: "a block that ends in an integer", commit: badBlock("\xff\x80")},
		{name: "a block that ends in a value", commit: badBlock("\x00\x01a\x05bc")},
		{name: "a whole byte of Huffman padding", commit: badBlock("\x00\x01a\x82\x1f\xff")},
		{name: "Huffman padding of zeros", commit: badBlock("\x00\x01a\x81\x18")},
	}
}

// after has each misstep follow first.
func after(first func(*peer, *peerStream), missteps ...misstep) []misstep {
	for i := range missteps {
		missteps[i].commit = inTurn(first, missteps[i].commit)
	}
	return missteps
}

// malformedFields are wrong in any block.
var malformedFields = []string{"Upper: a", "a b: c", ": a", "a: b\x00c", "a: b\rc", "a: b\nc", ":unknown: a"}

// eachMisstep runs test with every misstep alone.
func eachMisstep(t *testing.T, all []misstep, test func(t *testing.T, seed uint64, missteps []misstep)) {
	t.Parallel()
	for i, m := range all {
		t.Run(m.name, func(t *testing.T) { test(t, uint64(i), all[i:i+1]) })
	}
}

// fuzzScripts runs test on a few seeds, and on whatever a fuzzer makes of them.
func fuzzScripts(f *testing.F, test func(t *testing.T, seed uint64, input []byte)) {
	for seed := range uint64(24) {
		f.Add(seed, noise()[seed<<8:][:seed*8])
	}
	f.Fuzz(test)
}
