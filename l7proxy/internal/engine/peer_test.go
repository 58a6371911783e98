package engine

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

const firstWindow, firstFrameSize = 65535, 16384

type settingValues map[http2.SettingID]int

func firstSettings() settingValues {
	return settingValues{
		http2.SettingHeaderTableSize: firstTableSize, http2.SettingInitialWindowSize: firstWindow, http2.SettingMaxFrameSize: firstFrameSize,
	}
}

// peer is either end of an HTTP/2 connection. It sends in every form that the protocol allows, and fails the test
// if the other end oversteps a window, a frame size or a table size. A window is renewed only once it is used up.
type peer struct {
	conn net.Conn
	// arrivals are the streams that a client has opened. It is closed with the connection.
	arrivals chan *peerStream

	mu      sync.Mutex
	changed sync.Cond
	dice    *dice
	// restless has it change its settings all the time.
	restless bool
	encoder  wayward
	decoder  *pedant
	unsent   []byte
	writing  bool

	theirs, ours  settingValues
	proposed      settingValues // nil once acknowledged
	streams       map[uint32]*peerStream
	nextID        uint32
	room, granted int // the connection's windows, for sending and receiving
	pongs         int
	goAway        string // the latest one's code
	over          bool
	offence       error
}

// peerStream is guarded by its peer's lock.
type peerStream struct {
	id            uint32
	interim       []fieldList
	head, trailer fieldList
	body          []byte
	ended, sent   bool
	reset         string // the first one's code
	room, granted int    // beyond the initial windows
}

// newPeer is a client if nextID is 1, and a server if it is 2. It returns once settings have been exchanged.
func newPeer(t *testing.T, conn net.Conn, d *dice, nextID uint32) *peer {
	p := &peer{
		conn: conn, arrivals: make(chan *peerStream, 1000), dice: d, encoder: wayward{dice: d, capacity: firstTableSize}, decoder: newPedant(),
		theirs: firstSettings(), ours: firstSettings(), streams: map[uint32]*peerStream{}, nextID: nextID, room: firstWindow, granted: firstWindow,
	}
	p.changed.L = &p.mu
	_ = conn.SetDeadline(time.Now().Add(patience)) // the read reports a closed socket
	if nextID == 1 {
		p.unsent = []byte(http2.ClientPreface)
	}
	p.propose()
	go p.write()
	go p.read(nextID == 2)
	t.Cleanup(func() {
		conn.Close()
		p.locked(func() {
			if p.offence != nil {
				t.Errorf("the other end of an HTTP/2 connection: %v", p.offence)
			}
		})
	})
	p.await(func() bool { return p.proposed == nil })
	return p
}

func (p *peer) locked(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
}

// await calls holds with the lock. It returns false if the connection ends first.
func (p *peer) await(holds func() bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.wait(holds)
}

func (p *peer) wait(holds func() bool) bool {
	for !holds() && !p.over {
		p.changed.Wait()
	}
	return holds()
}

// awaitEnd returns what has arrived on a stream, once the other end has finished or reset it.
func (p *peer) awaitEnd(s *peerStream) peerStream {
	return p.awaitStream(s, func() bool { return s.ended })
}

func (p *peer) awaitStream(s *peerStream, holds func() bool) peerStream {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wait(func() bool { return holds() || s.reset != "" })
	return *s
}

// ping returns true once the other end has read all that went before.
func (p *peer) ping() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := p.pongs
	p.queue(http2.FramePing, 0, 0, make([]byte, 8))
	return p.wait(func() bool { return p.pongs > before }) && !p.over
}

func (p *peer) flush() { p.await(func() bool { return len(p.unsent) == 0 && !p.writing }) }

func (p *peer) write() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.wait(func() bool { return len(p.unsent) > 0 }) {
		batch := p.unsent
		p.unsent, p.writing = nil, true
		p.mu.Unlock()
		_, _ = p.conn.Write(batch) // reading tells why the other end has hung up
		p.mu.Lock()
		p.writing = false
		p.changed.Broadcast()
	}
}

func word(n uint32) []byte { return binary.BigEndian.AppendUint32(nil, n) }

func setting(id http2.SettingID, value uint32) []byte {
	return append(word(uint32(id))[2:], word(value)...)
}

func (p *peer) queue(kind http2.FrameType, flags http2.Flags, id uint32, payload []byte) {
	p.unsent = append(append(p.unsent, word(uint32(len(payload))<<8|uint32(kind))...), byte(flags))
	p.unsent = append(append(p.unsent, word(id)...), payload...)
	p.changed.Broadcast()
}

// raw sends a frame, however wrong.
func (p *peer) raw(kind http2.FrameType, flags http2.Flags, id uint32, payload []byte) {
	p.locked(func() { p.queue(kind, flags, id, payload) })
}

// propose needs the lock, and that the last proposal has been acknowledged.
func (p *peer) propose(changes ...http2.Setting) {
	var payload []byte
	p.proposed = maps.Clone(p.ours)
	for _, s := range changes {
		p.proposed[s.ID], payload = int(s.Val), append(payload, setting(s.ID, s.Val)...)
	}
	p.queue(http2.FrameSettings, 0, 0, payload)
}

func (p *peer) proposeAtRandom() {
	p.propose(pick(p.dice,
		http2.Setting{ID: http2.SettingHeaderTableSize, Val: pick[uint32](p.dice, 0, 40, 300, 4096, 4096, 65536)},
		http2.Setting{ID: http2.SettingInitialWindowSize, Val: pick[uint32](p.dice, 1, 1000, 16384, 65535, 1<<20, 1<<24)},
		http2.Setting{ID: http2.SettingMaxFrameSize, Val: pick[uint32](p.dice, 16384, 20_000, 1<<24-1)}))
}

// limit is the most that the other end may believe a setting to be.
func (p *peer) limit(id http2.SettingID) int { return max(p.ours[id], p.proposed[id]) }

func (p *peer) newStream() *peerStream {
	s := &peerStream{id: p.nextID}
	p.streams[s.id] = s
	p.nextID += 2
	return s
}

func (p *peer) open(head fieldList, end bool) *peerStream {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.newStream()
	p.queueFields(s, head, end)
	return s
}

func (p *peer) sendFields(s *peerStream, list fieldList, end bool) {
	p.locked(func() { p.queueFields(s, list, end) })
}

func (p *peer) encode(list fieldList) []byte {
	return p.encoder.encode(list, p.theirs[http2.SettingHeaderTableSize])
}

func flagIf(set bool, flag http2.Flags) http2.Flags {
	if set {
		return flag
	}
	return 0
}

// pad may add up to room bytes. DATA and HEADERS have the same flag for it.
func (p *peer) pad(payload []byte, room int) ([]byte, http2.Flags) {
	if !p.dice.oneIn(4) || room < 1 {
		return payload, 0
	}
	n := min(room-1, pick(p.dice, 0, 1, 30, 255))
	return slices.Concat([]byte{byte(n)}, payload, make([]byte, n)), http2.FlagDataPadded
}

func (p *peer) queueFields(s *peerStream, list fieldList, end bool) {
	block, cuts := p.encode(list), pick(p.dice, 0, 0, 1, 4)
	next := func() (fragment []byte) {
		n := min(len(block), firstFrameSize-300)
		if cuts > 0 {
			cuts, n = cuts-1, p.dice.roll(n+1)
		}
		fragment, block = block[:n], block[n:]
		return fragment
	}
	first, prioritised := next(), p.dice.oneIn(4)
	if prioritised {
		first = slices.Concat(word(pick(p.dice, 0, 1<<31, s.id+2)), []byte{byte(p.dice.roll(256))}, first)
	}
	first, flags := p.pad(first, 256)
	flags |= flagIf(prioritised, http2.FlagHeadersPriority) | flagIf(end, http2.FlagHeadersEndStream)
	p.queue(http2.FrameHeaders, flags|flagIf(len(block) == 0, http2.FlagHeadersEndHeaders), s.id, first)
	for len(block) > 0 {
		fragment := next()
		p.queue(http2.FrameContinuation, flagIf(len(block) == 0, http2.FlagContinuationEndHeaders), s.id, fragment)
	}
	s.sent = end
}

// sendWhole sends fields in one frame. x/net ends the connection if a CONTINUATION follows a malformed field.
func (p *peer) sendWhole(s *peerStream, list fieldList, end bool) {
	p.locked(func() {
		p.queue(http2.FrameHeaders, http2.FlagHeadersEndHeaders|flagIf(end, http2.FlagHeadersEndStream), s.id, p.encode(list))
		s.sent = end
	})
}

func (p *peer) sendData(s *peerStream, data []byte, end bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	room := func() int { return min(p.room, s.room+p.theirs[http2.SettingInitialWindowSize], firstFrameSize) }
	for len(data) > 0 && p.wait(func() bool { return room() > 0 || s.reset != "" }) && s.reset == "" {
		n := min(len(data), room(), pick(p.dice, 1+p.dice.roll(firstFrameSize), 1+p.dice.roll(100), firstFrameSize))
		payload, flags := p.pad(data[:n], room()-n)
		data = data[n:]
		s.sent = end && len(data) == 0 && !p.dice.oneIn(4)
		p.queue(http2.FrameData, flags|flagIf(s.sent, http2.FlagDataEndStream), s.id, payload)
		p.room, s.room = p.room-len(payload), s.room-len(payload)
	}
	if end && !s.sent && len(data) == 0 {
		s.sent = true
		p.queue(http2.FrameData, http2.FlagDataEndStream, s.id, nil)
	}
}

// finish sends the rest of a body, and any trailer.
func (p *peer) finish(s *peerStream, rest []byte, trailer fieldList) {
	p.sendData(s, rest, trailer == nil)
	if trailer != nil {
		p.sendFields(s, trailer, true)
	}
}

func (p *peer) sendReset(s *peerStream, code http2.ErrCode) {
	p.locked(func() {
		p.queue(http2.FrameRSTStream, 0, s.id, word(uint32(code)))
		s.sent = true
	})
}

func (p *peer) read(isServer bool) {
	defer close(p.arrivals)
	in := bufio.NewReader(p.conn)
	if isServer {
		_, _ = in.Discard(len(http2.ClientPreface)) // the next read fails too
	}
	framer := http2.NewFramer(io.Discard, in)
	for over := false; !over; {
		frame, err := framer.ReadFrame()
		var header http2.FrameHeader
		var block []byte
		if headers, ok := frame.(*http2.HeadersFrame); ok {
			header = headers.Header()
			block, err = readBlock(framer, headers)
		}
		p.locked(func() {
			_, badStream := errors.AsType[http2.StreamError](err)
			_, badConnection := errors.AsType[http2.ConnectionError](err)
			switch {
			case badStream, badConnection, errors.Is(err, os.ErrDeadlineExceeded):
				p.offence = err
			case err != nil:
				p.over = true
			case int(frame.Header().Length) > p.limit(http2.SettingMaxFrameSize):
				p.offence = fmt.Errorf("%v is too large", frame.Header())
			case header.Type == http2.FrameHeaders:
				p.offence = p.takeBlock(header, block)
			default:
				p.offence = p.take(frame)
			}
			p.over = p.over || p.offence != nil
			over = p.over
			p.changed.Broadcast()
		})
	}
}

func readBlock(framer *http2.Framer, headers *http2.HeadersFrame) ([]byte, error) {
	block := slices.Clone(headers.HeaderBlockFragment())
	for ended := headers.HeadersEnded(); !ended; {
		frame, err := framer.ReadFrame()
		more, ok := frame.(*http2.ContinuationFrame)
		if !ok {
			return nil, err // the framer lets nothing else follow
		}
		block, ended = append(block, more.HeaderBlockFragment()...), more.HeadersEnded()
	}
	return block, nil
}

func (p *peer) takeBlock(header http2.FrameHeader, block []byte) error {
	list, err := p.decoder.decode(block, p.limit(http2.SettingHeaderTableSize))
	if err != nil {
		return err
	}
	s := p.streams[header.StreamID]
	if s == nil && p.nextID%2 == 0 {
		s = &peerStream{id: header.StreamID}
		p.streams[s.id] = s
		p.arrivals <- s
	}
	end := header.Flags.Has(http2.FlagHeadersEndStream)
	switch {
	case s == nil || s.ended || s.reset != "" || s.head != nil && !end:
		return fmt.Errorf("%v is out of place", header)
	case slices.ContainsFunc(list, func(f hpack.HeaderField) bool { return f.Name != strings.ToLower(f.Name) }):
		return fmt.Errorf("%v has a name in upper case", header)
	case s.head != nil:
		s.trailer = list
	case strings.HasPrefix(list.get(":status"), "1"):
		s.interim = append(s.interim, list)
	default:
		s.head = list
	}
	s.ended = end
	p.fidget()
	return nil
}

func (p *peer) fidget() {
	if p.restless && p.proposed == nil && p.dice.oneIn(6) {
		p.proposeAtRandom()
	}
}

func (p *peer) take(frame http2.Frame) error {
	s := p.streams[frame.Header().StreamID]
	switch f := frame.(type) {
	case *http2.DataFrame:
		return p.takeData(s, f)
	case *http2.SettingsFrame:
		return p.takeSettings(f)
	case *http2.WindowUpdateFrame:
		if s != nil {
			s.room += int(f.Increment)
		} else if f.StreamID == 0 {
			p.room += int(f.Increment)
		}
		if p.room > math.MaxInt32 {
			return errors.New("the connection's window has overflowed")
		}
	case *http2.RSTStreamFrame:
		if s == nil {
			return fmt.Errorf("%v is for an idle stream", f.Header())
		}
		s.reset = cmp.Or(s.reset, f.ErrCode.String())
	case *http2.PingFrame:
		if f.IsAck() {
			p.pongs++
		} else {
			p.queue(http2.FramePing, http2.FlagPingAck, 0, f.Data[:])
		}
	case *http2.GoAwayFrame:
		p.goAway, p.over = f.ErrCode.String(), f.ErrCode != http2.ErrCodeNo
	}
	return nil
}

func (p *peer) takeData(s *peerStream, f *http2.DataFrame) error {
	if s == nil || s.head == nil || s.ended || s.reset != "" {
		return fmt.Errorf("%v is out of place", f.Header())
	}
	n := int(f.Length)
	if room := s.granted + p.limit(http2.SettingInitialWindowSize); n > 0 && n > min(room, p.granted) {
		return fmt.Errorf("%v oversteps a window: the stream's is %d, and the connection's %d", f.Header(), room, p.granted)
	}
	s.body, s.ended = append(s.body, f.Data()...), f.StreamEnded()
	s.granted, p.granted = s.granted-n, p.granted-n
	if p.granted == 0 {
		p.granted = 300_001
		p.queue(http2.FrameWindowUpdate, 0, 0, word(uint32(p.granted)))
	}
	p.renew(s)
	p.fidget()
	return nil
}

func (p *peer) renew(s *peerStream) {
	if s.granted+p.ours[http2.SettingInitialWindowSize] <= 0 && !s.ended && s.reset == "" {
		p.grant(s, -s.granted)
	}
}

func (p *peer) grant(s *peerStream, n int) {
	s.granted += n
	p.queue(http2.FrameWindowUpdate, 0, s.id, word(uint32(n)))
}

func (p *peer) takeSettings(f *http2.SettingsFrame) error {
	if !f.IsAck() {
		p.queue(http2.FrameSettings, http2.FlagSettingsAck, 0, nil)
		return f.ForeachSetting(func(s http2.Setting) error {
			p.theirs[s.ID] = int(s.Val)
			return s.Valid()
		})
	}
	if p.proposed != nil {
		p.ours, p.proposed = p.proposed, nil
		p.decoder.lowest = min(p.decoder.lowest, p.ours[http2.SettingHeaderTableSize])
		for _, s := range p.streams {
			p.renew(s)
		}
	}
	return nil
}
