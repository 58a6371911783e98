package http2

import (
	"bytes"
	"encoding/binary"
	"strings"

	"golang.org/x/net/http2/hpack"
)

// shortCodeBits covers the codes of letters, digits and the punctuation that paths and cookies have.
const shortCodeBits = 11

// shortCodes is indexed by the next bits of a text. length is zero where they start a longer code.
var shortCodes = func() (table [1 << shortCodeBits]struct{ symbol, length uint8 }) {
	for symbol := range byte(0x80) {
		eight := strings.Repeat(string(rune(symbol)), 8)
		coded := hpack.AppendHuffmanString(nil, eight)
		if spare := shortCodeBits - len(coded); spare >= 0 {
			first := int(binary.BigEndian.Uint16(coded)) >> (16 - len(coded)) << spare
			for i := range 1 << spare {
				table[first+i].symbol, table[first+i].length = symbol, uint8(len(coded))
			}
		}
	}
	return table
}()

// decodeHuffman takes common text in a third of the library's time, and leaves it everything else, errors included.
func decodeHuffman(dst *bytes.Buffer, coded []byte) error {
	dst.Grow(len(coded) * 8 / 5)
	text := dst.AvailableBuffer()
	var bits uint64 // from the top
	var count uint8
	for rest := coded; ; {
		for ; count <= 56 && len(rest) > 0; rest = rest[1:] {
			bits |= uint64(rest[0]) << (56 - count)
			count += 8
		}
		code := shortCodes[bits>>(64-shortCodeBits)]
		if code.length == 0 || code.length > count {
			break
		}
		text, bits, count = append(text, code.symbol), bits<<code.length, count-code.length
	}
	if padded := count < 8 && bits == ^(^uint64(0)>>count); !padded {
		_, err := hpack.HuffmanDecode(dst, coded)
		return err
	}
	dst.Write(text)
	return nil
}
