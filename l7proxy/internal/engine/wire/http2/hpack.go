package http2

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"strconv"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/netio"
)

// This is HPACK (RFC 7541) on bytes. x/net's works on strings, so it allocates for every field that is not in a table.

const (
	entryOverhead = 32
	maxEntries    = tableSize / entryOverhead
	staticEntries = 61
	// Places in the static table.
	status200Index, lengthIndex = 8, 28
)

// The first byte of each representation.
const (
	indexed      = 0x80
	toIndex      = 0x40
	sizeUpdate   = 0x20
	neverIndexed = 0x10
	unindexed    = 0x00
)

// field is a name and a value, with what checking them has shown. One from a table is not checked again.
type field struct {
	text   []byte // as a line of HTTP/1.1
	middle int    // where the name ends
	kind   kind
}

const colon, lineEnd, punctuation = ": ", "\r\n", len(": \r\n")

func (f *field) name() []byte  { return f.text[:f.middle] }
func (f *field) value() []byte { return f.text[f.middle+len(colon) : len(f.text)-len(lineEnd)] }

var staticTable = func() (table [staticEntries]field) {
	for i := range table {
		f, _ := hpack.NewDecoder(0, nil).DecodeFull([]byte{indexed | byte(i+1)}) // the index is in range
		table[i] = field{[]byte(f[0].Name + colon + f[0].Value + lineEnd), len(f[0].Name), kindOf([]byte(f[0].Name))}
	}
	return table
}()

// table is a dynamic table.
type table struct {
	text    []byte // the lines, oldest first, after those that have been evicted
	entries [maxEntries]struct {
		start, middle, end uint16
		kind               kind
	}
	added, count uint // entries is a ring, and added%maxEntries its next slot
	size, limit  int
}

// get makes f the entry that age others have followed. It is valid until the next add.
func (t *table) get(age uint, f *field) {
	e := &t.entries[(t.added-1-age)%maxEntries]
	f.text, f.middle, f.kind = t.text[e.start:e.end], int(e.middle-e.start), e.kind
}

func (t *table) shrinkTo(size int) {
	for ; t.count > 0 && t.size > size; t.count-- {
		e := &t.entries[(t.added-t.count)%maxEntries]
		t.size -= int(e.end-e.start) - punctuation + entryOverhead
	}
}

func (t *table) setLimit(limit int) {
	t.limit = limit
	t.shrinkTo(limit)
}

// add takes a field that is not in t's own memory.
func (t *table) add(name, value []byte, kind kind) {
	length := len(name) + len(value)
	t.shrinkTo(t.limit - length - entryOverhead)
	if length+entryOverhead > t.limit {
		return
	}
	if len(t.text)+length+punctuation > tableSize+tableSize/4 {
		t.compact()
	}
	e := &t.entries[t.added%maxEntries]
	e.start, e.middle, e.kind = uint16(len(t.text)), uint16(len(t.text)+len(name)), kind
	t.text = append(append(append(append(t.text, name...), colon...), value...), lineEnd...)
	e.end = uint16(len(t.text))
	t.added, t.count, t.size = t.added+1, t.count+1, t.size+length+entryOverhead
}

func (t *table) compact() {
	evicted := uint16(len(t.text) - (t.size - int(t.count)*(entryOverhead-punctuation)))
	t.text = t.text[:copy(t.text, t.text[evicted:])]
	for i := range t.entries {
		e := &t.entries[i]
		e.start, e.middle, e.end = e.start-evicted, e.middle-evicted, e.end-evicted
	}
}

var errCompression error = http2.ConnectionError(http2.ErrCodeCompression)

type decoder struct {
	table
	copied  int // the last block's literals
	scratch bytes.Buffer
}

// decode hands a whole block's fields to s. Its literals may come to limit bytes.
func (d *decoder) decode(block []byte, s *section, limit int) error {
	d.copied = 0
	defer trim(&d.scratch)
	for len(block) > 0 && block[0]&0xe0 == sizeUpdate {
		var size uint
		size, block = cutInteger(block, 0x1f)
		if block == nil || size > tableSize {
			return errCompression
		}
		d.setLimit(int(size))
	}
	for f := new(field); len(block) > 0; s.take(f) {
		switch first := block[0]; {
		case first > indexed+staticEntries && first < 0xff && uint(first-indexed) <= staticEntries+d.count: // as most are
			d.get(uint(first-indexed-staticEntries-1), f)
			block = block[1:]
		case first >= indexed:
			block = d.cutIndexed(block, 0x7f, f)
		case first >= toIndex:
			block = d.cutLiteral(block, 0x3f, f)
			if block != nil {
				d.add(f.name(), f.value(), f.kind)
			}
		case first >= sizeUpdate:
			return errCompression
		default:
			block = d.cutLiteral(block, 0x0f, f)
		}
		if block == nil {
			return errCompression
		}
		if d.copied > limit { // two bytes can name thousands
			return errCalm
		}
	}
	return nil
}

// trim lets go of a buffer that an unusual message has grown.
func trim(buffer *bytes.Buffer) {
	if buffer.Cap() > netio.SmallBuffer {
		*buffer = bytes.Buffer{}
	}
}

// cutInteger, like the other functions that cut, returns a nil rest if it fails.
func cutInteger(text []byte, mask byte) (n uint, rest []byte) {
	if len(text) == 0 {
		return 0, nil
	}
	if text[0]&mask != mask {
		return uint(text[0] & mask), text[1:]
	}
	more, size := binary.Uvarint(text[1:])
	if size <= 0 || more > maxWindow {
		return 0, nil
	}
	return uint(mask) + uint(more), text[1+size:]
}

func (d *decoder) cutIndexed(block []byte, mask byte, f *field) (rest []byte) {
	index, rest := uint(block[0]&mask), block[1:]
	if index == uint(mask) {
		index, rest = cutInteger(block, mask)
	}
	switch {
	case index == 0, index > staticEntries+d.count:
		return nil
	case index <= staticEntries:
		*f = staticTable[index-1]
	default:
		d.get(index-staticEntries-1, f)
	}
	return rest
}

// cutLiteral puts the field together in scratch.
func (d *decoder) cutLiteral(block []byte, mask byte, f *field) (rest []byte) {
	d.scratch.Reset()
	if block[0]&mask == 0 {
		rest = d.cutString(block[1:])
		f.kind = kindOf(d.scratch.Bytes())
	} else {
		rest = d.cutIndexed(block, mask, f)
		d.scratch.Write(f.name())
		f.kind &^= badValue | padded
	}
	f.middle = d.scratch.Len()
	d.scratch.WriteString(colon)
	rest = d.cutString(rest)
	d.scratch.WriteString(lineEnd)
	f.text = d.scratch.Bytes()
	d.copied += len(f.text)
	if value := f.value(); !message.IsFieldValue(value) {
		f.kind |= badValue
	} else if len(message.TrimSpace(value)) < len(value) {
		f.kind |= padded
	}
	return rest
}

// cutString adds to scratch.
func (d *decoder) cutString(block []byte) (rest []byte) {
	const huffman = 0x80
	length, rest := cutInteger(block, 0x7f)
	if rest == nil || length > uint(len(rest)) {
		return nil
	}
	if block[0]&huffman == 0 {
		d.scratch.Write(rest[:length])
		return rest[length:]
	}
	if decodeHuffman(&d.scratch, rest[:length]) != nil {
		return nil
	}
	return rest[length:]
}

// encoder writes no Huffman codes: what repeats is in the table, and the rest is not worth both ends' time.
type encoder struct {
	table
	tags [maxEntries]byte // by slot, a hash of the entry
	// guesses are the slots that the last block had at each place, since blocks on a connection are much alike.
	guesses [32]uint8
	place   uint
	// lowest is the least that the limit has been since the peer was last told, if resized is set.
	lowest  int
	resized bool
	scratch bytes.Buffer
}

// trailerPlace keeps the guesses for trailers apart from those for a head.
const trailerPlace = 28

// habit is how fields of one name are written.
type habit struct {
	index byte // of the name in the static table, or zero
	form  byte
}

var habits = func() map[string]habit {
	habits := map[string]habit{}
	for i, f := range staticTable {
		habits[string(f.name())] = habit{byte(i + 1), toIndex}
	}
	for form, names := range map[byte][]string{
		// A credential stays out of the table, where its size would show to another client of a shared connection.
		neverIndexed: {"authorization", "proxy-authorization", "cookie", "set-cookie"},
		// These seldom repeat, and would push out those that do.
		unindexed: {":path", "etag", "x-request-id", "grpc-timeout", "traceparent"},
	} {
		for _, name := range names {
			habits[name] = habit{habits[name].index, form}
		}
	}
	return habits
}()

var tagSeed = maphash.MakeSeed()

func (e *encoder) resize(limit int) {
	if limit == e.limit {
		return
	}
	if !e.resized || limit < e.lowest {
		e.lowest, e.resized = limit, true
	}
	e.setLimit(limit)
}

// begin appends what must start a block.
func (e *encoder) begin(dst []byte) []byte {
	e.place = 0
	trim(&e.scratch)
	if !e.resized {
		return dst
	}
	e.resized = false
	if e.lowest < e.limit {
		dst = appendInteger(dst, sizeUpdate, 0x1f, e.lowest)
	}
	return appendInteger(dst, sizeUpdate, 0x1f, e.limit)
}

// field appends one, with its name in lower case.
func (e *encoder) field(dst, name, value []byte) []byte {
	guess := &e.guesses[e.place%uint(len(e.guesses))]
	e.place++
	if age, ok := e.holds(uint(*guess), name, value); ok {
		return appendInteger(dst, indexed, 0x7f, staticEntries+1+int(age))
	}
	tag := byte(maphash.Bytes(tagSeed, value)) + byte(len(name))
	for slot := 0; ; slot++ {
		skipped := bytes.IndexByte(e.tags[slot:min(e.added, maxEntries)], tag)
		if skipped < 0 {
			return e.literal(dst, tag, name, value)
		}
		slot += skipped
		if age, ok := e.holds(uint(slot), name, value); ok {
			*guess = uint8(slot)
			return appendInteger(dst, indexed, 0x7f, staticEntries+1+int(age))
		}
	}
}

func (e *encoder) holds(slot uint, name, value []byte) (age uint, ok bool) {
	age = (e.added - 1 - slot) % maxEntries
	if age >= e.count {
		return 0, false
	}
	entry := &e.entries[slot%maxEntries]
	own := field{text: e.text[entry.start:entry.end], middle: int(entry.middle - entry.start)}
	return age, bytes.Equal(own.value(), value) && (bytes.Equal(name, own.name()) || message.EqualFold(name, own.name()))
}

func (e *encoder) literal(dst []byte, tag byte, name, value []byte) []byte {
	e.scratch.Reset()
	e.scratch.Write(name)
	lower := e.scratch.Bytes()
	for i, c := range lower {
		lower[i] = message.Lower(c)
	}
	h, known := habits[string(lower)]
	if !known {
		h.form = toIndex
	}
	if h.form == toIndex && len(name)+len(value)+entryOverhead > e.limit*3/4 {
		h.form = unindexed
	}
	mask := byte(0x0f)
	if h.form == toIndex {
		mask, e.tags[e.added%maxEntries] = 0x3f, tag
		e.add(lower, value, ordinary)
	}
	dst = appendInteger(dst, h.form, mask, int(h.index))
	if h.index == 0 {
		dst = appendString(dst, lower)
	}
	return appendString(dst, value)
}

// length appends a Content-Length, which is not worth a search.
func (e *encoder) length(dst []byte, n int64) []byte {
	dst = append(appendInteger(dst, unindexed, 0x0f, lengthIndex), 0)
	start := len(dst)
	dst = strconv.AppendInt(dst, n, 10)
	dst[start-1] = byte(len(dst) - start)
	return dst
}

func appendInteger(dst []byte, first, mask byte, n int) []byte {
	if n < int(mask) {
		return append(dst, first|byte(n))
	}
	return binary.AppendUvarint(append(dst, first|mask), uint64(n-int(mask)))
}

func appendString(dst, text []byte) []byte {
	return append(appendInteger(dst, 0, 0x7f, len(text)), text...)
}
