package message

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"

	"golang.org/x/net/http/httpguts"
)

func plainScanValue(text []byte) int {
	for i, c := range text {
		if c < ' ' && c != '\t' || c == 0x7f {
			return i
		}
	}
	return len(text)
}

func plainScanToken(text []byte) (n int, spelling Spelling) {
	for ; n < len(text) && httpguts.IsTokenRune(rune(text[n])); n++ {
		if text[n] == '_' {
			spelling |= Underscored
		}
		if 'A' <= text[n] && text[n] <= 'Z' {
			spelling |= Capitalised
		}
	}
	return n, spelling
}

func compareScans(t *testing.T, text []byte) {
	if got, want := ScanValue(text), plainScanValue(text); got != want {
		t.Fatalf("ScanValue(%q) = %d, want %d", text, got, want)
	}
	n, spelling := ScanToken(text)
	if want, wantSpelling := plainScanToken(text); n != want || spelling&^tokenByte != wantSpelling {
		t.Fatalf("ScanToken(%q) = %d, %b, want %d, %b", text, n, spelling, want, wantSpelling)
	}
}

// Neighbours matter, since a carry passes from one byte of a word to the next.
func TestScansOfEveryPairOfBytesInEveryPlace(t *testing.T) {
	for at := range 10 {
		text := bytes.Repeat([]byte("a"), 11)
		for pair := range 1 << 16 {
			text[at], text[at+1] = byte(pair), byte(pair>>8)
			compareScans(t, text)
		}
	}
}

func TestScansOfRandomText(t *testing.T) {
	const odd = "\x00\t\n\r\x1f :_AZ~\x7f\x80\x9f\xa0\xfe\xff"
	random := rand.New(rand.NewPCG(1, 0))
	for range 50_000 {
		text := bytes.Repeat([]byte("a"), random.IntN(70))
		for range min(len(text), random.IntN(6)) {
			text[random.IntN(len(text))] = odd[random.IntN(len(odd))]
		}
		compareScans(t, text)
	}
}

func TestHopFieldsAreKnownInAnyCase(t *testing.T) {
	for _, name := range []string{"connection", "content-length", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade"} {
		for text, want := range map[string]bool{
			name: true, strings.ToUpper(name): true,
			"": false, name[1:]: false, name + "s": false, name[:len(name)-1] + "x": false, name + strings.Repeat("x", 32): false,
		} {
			if IsHopField([]byte(text)) != want {
				t.Errorf("IsHopField(%q) is not %v", text, want)
			}
		}
	}
}
