package engine

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"sync"

	"golang.org/x/net/http2/hpack"
)

const firstTableSize = 4096

var staticFields = sync.OnceValue(func() fieldList {
	var indices []byte
	for i := range byte(61) {
		indices = append(indices, 0x81+i)
	}
	list, _ := hpack.NewDecoder(0, nil).DecodeFull(indices) // all are in the static table
	return list
})

// wayward is an HPACK encoder that picks at random among all the ways to write a field (RFC 7541, section 6).
type wayward struct {
	dice     *dice
	table    fieldList // the newest first
	capacity int
}

// appendPrefixed writes an integer whose first byte has room for values below full.
func appendPrefixed(block []byte, flags, full byte, n int) []byte {
	if n < int(full) {
		return append(block, flags|byte(n))
	}
	return binary.AppendUvarint(append(block, flags|full), uint64(n-int(full)))
}

func appendTableSize(block []byte, size int) []byte { return appendPrefixed(block, 0x20, 31, size) }

// encode keeps the table within limit.
func (w *wayward) encode(list fieldList, limit int) (block []byte) {
	if w.capacity > limit || w.dice.oneIn(8) {
		w.capacity = min(limit, pick(w.dice, 0, 40, 300, firstTableSize, firstTableSize, firstTableSize))
		block = appendTableSize(block, w.capacity)
		w.evict()
	}
	for _, f := range list {
		block = w.appendField(block, f)
	}
	return block
}

func (w *wayward) appendField(block []byte, f hpack.HeaderField) []byte {
	var whole, named []int
	for i, known := range slices.Concat(staticFields(), w.table) {
		if known == f {
			whole = append(whole, i+1)
		}
		if known.Name == f.Name {
			named = append(named, i+1)
		}
	}
	if whole != nil && !w.dice.oneIn(8) {
		return appendPrefixed(block, 0x80, 127, pick(w.dice, whole...))
	}
	name := pick(w.dice, append(named, 0)...)
	if w.dice.oneIn(4) {
		block = appendPrefixed(block, pick[byte](w.dice, 0, 0x10), 15, name)
	} else {
		block = appendPrefixed(block, 0x40, 63, name)
		w.table = slices.Insert(w.table, 0, f)
		w.evict()
	}
	if name == 0 {
		block = w.appendText(block, f.Name)
	}
	return w.appendText(block, f.Value)
}

func (w *wayward) appendText(block []byte, text string) []byte {
	if w.dice.oneIn(2) {
		return hpack.AppendHuffmanString(appendPrefixed(block, 0x80, 127, int(hpack.HuffmanEncodeLength(text))), text)
	}
	return append(appendPrefixed(block, 0, 127, len(text)), text...)
}

func (w *wayward) evict() {
	size := 0
	for i, f := range w.table {
		size += int(f.Size())
		if size > w.capacity {
			w.table = w.table[:i]
			return
		}
	}
}

// pedant is an HPACK decoder that insists on being told when its table shrinks (RFC 7541, section 4.2).
type pedant struct {
	decoder  *hpack.Decoder
	capacity int
	lowest   int // of the limits that were acknowledged since the last block
}

func newPedant() *pedant {
	return &pedant{hpack.NewDecoder(firstTableSize, nil), firstTableSize, firstTableSize}
}

func (p *pedant) decode(block []byte, limit int) (fieldList, error) {
	smallest := p.capacity
	for len(block) > 0 && block[0]&0xe0 == 0x20 {
		p.capacity, block = int(block[0]&31), block[1:]
		if p.capacity == 31 {
			more, n := binary.Uvarint(block)
			p.capacity, block = 31+int(more), block[max(n, 0):]
		}
		smallest = min(smallest, p.capacity)
		p.decoder.SetMaxDynamicTableSize(uint32(p.capacity))
	}
	if smallest > p.lowest || p.capacity > limit {
		return nil, fmt.Errorf("the table went by %d to %d bytes, and its limit by %d to %d", smallest, p.capacity, p.lowest, limit)
	}
	p.lowest = math.MaxInt
	return p.decoder.DecodeFull(block)
}
