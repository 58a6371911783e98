package message

import (
	"bytes"
	"iter"
	"slices"
	"strconv"
)

// Field is one header line.
type Field struct{ Name, Value []byte }

// Header is an ordered list of fields whose names compare without regard to case.
// Once warm it allocates nothing. The zero Header is empty.
//
// Add and Set copy their arguments and replace control characters with spaces,
// so no value can start a new line on the wire. They pass over the fields for which IsHopField is true.
type Header struct {
	storage
	// marks has a bit for each name that has been added, so that most searches for another end at once.
	marks    [4]uint64
	spelling Spelling
	lines    Lines
	linesEnd int // in the arena, for AddLine
}

// Lines is a run of fields as HTTP/1.1 writes them, which spares writing each.
type Lines struct {
	Text     []byte
	From, To int // in Fields
}

// Lines returns a run that SetLines has named, or what is left of it.
func (h *Header) Lines() Lines { return h.lines }

// SetLines is for parsers.
func (h *Header) SetLines(lines Lines) { h.lines = lines }

type storage struct {
	fields []Field
	arena  []byte
}

// mark does not depend on case.
func mark[T string | []byte](name T) (word int, bit uint64) {
	if len(name) == 0 {
		return 0, 1
	}
	hash := uint8(len(name))*41 + (name[0]|0x20)*11 + (name[len(name)-1] | 0x20)
	return int(hash >> 6), 1 << (hash & 63)
}

// candidates returns no fields if none is called name.
func (h *Header) candidates(name string) []Field {
	if word, bit := mark(name); h.marks[word]&bit == 0 {
		return nil
	}
	return h.fields
}

func (h *Header) index(name string) int {
	fields := h.candidates(name)
	for i := range fields {
		if EqualFold(fields[i].Name, name) {
			return i
		}
	}
	return -1
}

// Underscored reports whether some name may have an underscore.
func (h *Header) Underscored() bool { return h.spelling&Underscored != 0 }

// The most that Reset keeps for reuse.
const maxIdleArena, maxIdleFields = 4 << 10, 64

// Reset empties h and invalidates every slice obtained from it. h still points into what it had adopted.
func (h *Header) Reset() {
	if h.spelling == 0 && len(h.fields) == 0 && len(h.arena) == 0 {
		return
	}
	h.fields, h.arena, h.marks, h.spelling, h.lines = h.fields[:0], h.arena[:0], [4]uint64{}, 0, Lines{}
	if cap(h.arena) > maxIdleArena || cap(h.fields) > maxIdleFields {
		*h = Header{}
	}
}

// Size returns the bytes of h's names and values.
func (h *Header) Size() (size int) {
	for _, f := range h.fields {
		size += len(f.Name) + len(f.Value)
	}
	return size
}

// Excess returns about how much more memory h takes, held and written out, than an ordinary header does.
func (h *Header) Excess() int64 {
	const perField = 48
	return int64(3*max(cap(h.arena)-maxIdleArena, 0) + perField*max(cap(h.fields)-maxIdleFields, 0))
}

// Keep returns a copy of text that lasts as long as h's fields. When the arena grows, earlier copies stay on the old array.
func (h *Header) Keep(text []byte) []byte {
	start := len(h.arena)
	h.arena = append(h.arena, text...)
	return slices.Clip(h.arena[start:])
}

// Fields returns the fields in order. The caller must not change them.
func (h *Header) Fields() []Field { return h.fields }

// Lookup returns the first value of name.
func (h *Header) Lookup(name string) ([]byte, bool) {
	if at := h.index(name); at >= 0 {
		return h.fields[at].Value, true
	}
	return nil, false
}

// Take removes the first field called name, and returns its value.
func (h *Header) Take(name string) ([]byte, bool) {
	at := h.index(name)
	if at < 0 {
		return nil, false
	}
	value := h.fields[at].Value
	switch l := &h.lines; {
	case at < l.From:
		l.From, l.To = l.From-1, l.To-1
	case at == l.From && at < l.To:
		l.Text, l.To = l.Text[len(name)+len(value)+len(": \r\n"):], l.To-1
	case at < l.To:
		*l = Lines{}
	}
	h.fields = slices.Delete(h.fields, at, at+1)
	return value, true
}

// Get returns the first value of name, or nil.
func (h *Header) Get(name string) []byte {
	value, _ := h.Lookup(name)
	return value
}

// Has reports whether name is present.
func (h *Header) Has(name string) bool { return h.index(name) >= 0 }

// Values yields every value of name.
func (h *Header) Values(name string) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		fields := h.candidates(name)
		for i := range fields {
			if EqualFold(fields[i].Name, name) && !yield(fields[i].Value) {
				return
			}
		}
	}
}

// Joined returns all values of name, separated by commas. It allocates only if there are several.
func (h *Header) Joined(name string) (joined []byte, ok bool) {
	for value := range h.Values(name) {
		if ok {
			joined = append(append(joined, ','), value...)
		} else {
			joined = slices.Clip(value)
			ok = true
		}
	}
	return joined, ok
}

// HasToken reports whether the comma-separated list in name holds token, in any case.
func (h *Header) HasToken(name, token string) bool {
	for value := range h.Values(name) {
		for item := range bytes.SplitSeq(value, []byte(",")) {
			if EqualFold(TrimSpace(item), token) {
				return true
			}
		}
	}
	return false
}

// Cookie returns the value of the first request cookie called name.
func (h *Header) Cookie(name string) ([]byte, bool) {
	for line := range h.Values("cookie") {
		for pair := range bytes.SplitSeq(line, []byte(";")) {
			key, value, ok := bytes.Cut(bytes.TrimSpace(pair), []byte("="))
			if ok && string(key) == name {
				return bytes.Trim(value, `"`), true
			}
		}
	}
	return nil, false
}

// Add appends a field.
func (h *Header) Add(name, value string) { h.add([]byte(name), []byte(value)) }

// AddBytes appends a field.
func (h *Header) AddBytes(name string, value []byte) { h.add([]byte(name), value) }

func (h *Header) add(name, value []byte) {
	if IsHopField(name) {
		return
	}
	spelling := tokenByte
	if bytes.IndexByte(name, '_') >= 0 {
		spelling |= Underscored
	}
	h.Adopt(blankControls(h.Keep(name)), blankControls(h.Keep(value)), spelling)
}

func blankControls(text []byte) []byte {
	for at := ScanValue(text); at < len(text); at += ScanValue(text[at:]) {
		text[at] = ' '
	}
	return text
}

// Adopt appends a field without copying or checking it. It is for parsers, which have the name's spelling from ScanToken.
func (h *Header) Adopt(name, value []byte, spelling Spelling) {
	word, bit := mark(name)
	h.marks[word] |= bit
	h.spelling |= spelling
	// A literal would be built on the stack and copied, which stalls the CPU.
	n := len(h.fields)
	if n == cap(h.fields) {
		h.fields = slices.Grow(h.fields, 1)
	}
	h.fields = h.fields[:n+1]
	h.fields[n].Name, h.fields[n].Value = name, value
}

// AddLine is Adopt for a copy of "name: value\r\n". Lines that come in a row, as the first fields, are written at once.
func (h *Header) AddLine(line []byte, nameLength int, spelling Spelling) {
	start, l := len(h.arena), &h.lines
	inRow := l.To == len(h.fields) && (l.To == 0 || start == h.linesEnd)
	h.arena = append(h.arena, line...)
	middle, end := start+nameLength, len(h.arena)-len("\r\n")
	h.Adopt(h.arena[start:middle:middle], h.arena[middle+len(": "):end:end], spelling)
	if inRow {
		l.Text, l.To, h.linesEnd = h.arena[start-len(l.Text):], l.To+1, len(h.arena)
	}
}

// Set replaces all fields called name with one.
func (h *Header) Set(name, value string) {
	h.Del(name)
	h.Add(name, value)
}

// SetBytes replaces all fields called name with one.
func (h *Header) SetBytes(name string, value []byte) {
	h.Del(name)
	h.AddBytes(name, value)
}

// SetInt replaces all fields called name with one that holds n.
func (h *Header) SetInt(name string, n int64) {
	var digits [20]byte
	h.SetBytes(name, strconv.AppendInt(digits[:0], n, 10))
}

// Del removes all fields called name.
func (h *Header) Del(name string) {
	if h.Has(name) {
		h.DelFunc(func(f Field) bool { return EqualFold(f.Name, name) })
	}
}

// DelFunc removes the fields for which drop is true.
func (h *Header) DelFunc(drop func(Field) bool) {
	kept := 0
	for _, f := range h.fields {
		if !drop(f) {
			h.fields[kept] = f
			kept++
		}
	}
	if kept < len(h.fields) {
		h.fields, h.lines = h.fields[:kept], Lines{}
	}
}

// CopyFrom appends copies of src's fields.
func (h *Header) CopyFrom(src *Header) {
	for _, f := range src.fields {
		h.Adopt(h.Keep(f.Name), h.Keep(f.Value), src.spelling)
	}
}

// EqualFold reports whether a and b are equal, ignoring ASCII case.
func EqualFold[T string | []byte](a []byte, b T) bool {
	if len(a) != len(b) {
		return false
	}
	for i, c := range a {
		if c != b[i] && Lower(c) != Lower(b[i]) {
			return false
		}
	}
	return true
}

// Lower returns c in ASCII lower case.
func Lower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}
