package engine

import (
	"bytes"
	"io"
	"net/netip"
	"strconv"
	"sync"
	"time"
	"unicode/utf8"
)

// logLine is one JSON object of the access log. It is written as log/slog would, but allocates nothing. Keys need no escapes.
type logLine struct{ buf []byte }

// maxKeptLine is the largest buffer that is used again.
const maxKeptLine = 4 << 10

var logLines = sync.Pool{New: func() any { return new(logLine) }}

func startLine(now time.Time, msg string) *logLine {
	l := logLines.Get().(*logLine)
	l.buf = append(now.AppendFormat(append(l.buf[:0], `{"time":"`...), time.RFC3339Nano), '"')
	logText(l, "msg", msg)
	return l
}

// end writes the line in one call. l must not be used afterwards.
func (l *logLine) end(w io.Writer) {
	l.buf = append(l.buf, "}\n"...)
	_, _ = w.Write(l.buf) // No request depends on the log.
	if cap(l.buf) <= maxKeptLine {
		logLines.Put(l)
	}
}

func (l *logLine) key(name string) []byte {
	return append(append(append(l.buf, `,"`...), name...), `":`...)
}

func (l *logLine) number(key string, n int64) { l.buf = strconv.AppendInt(l.key(key), n, 10) }

// milliseconds has up to three decimals.
func (l *logLine) milliseconds(key string, d time.Duration) {
	micros := max(d.Microseconds(), 0)
	l.number(key, micros/1000)
	if rest := micros % 1000; rest != 0 {
		l.buf = bytes.TrimRight(append(l.buf, '.', byte('0'+rest/100), byte('0'+rest/10%10), byte('0'+rest%10)), "0")
	}
}

func (l *logLine) address(key string, address netip.Addr) {
	if !address.IsValid() || address.Zone() != "" {
		logText(l, key, address.String())
		return
	}
	l.buf = append(address.AppendTo(append(l.key(key), '"')), '"')
}

func (l *logLine) optionalEndpoint(key string, endpoint netip.AddrPort) {
	switch {
	case endpoint.Addr().Zone() != "":
		logText(l, key, endpoint.String())
	case endpoint.IsValid():
		l.buf = append(endpoint.AppendTo(append(l.key(key), '"')), '"')
	}
}

func logPresent[T ~string | ~[]byte](l *logLine, key string, text T) {
	if len(text) > 0 {
		logText(l, key, text)
	}
}

// plainInJSON marks the ASCII characters that stand for themselves in a string.
var plainInJSON = func() (plain [256]bool) {
	for c := ' '; c < utf8.RuneSelf; c++ {
		plain[c] = c != '"' && c != '\\'
	}
	return plain
}()

func logText[T ~string | ~[]byte](l *logLine, key string, text T) {
	plain := 0
	for plain < len(text) && plainInJSON[text[plain]] {
		plain++
	}
	buf := append(append(l.key(key), '"'), text[:plain]...)
	if plain < len(text) {
		buf = appendEscaped(buf, string(text[plain:]))
	}
	buf = append(buf, '"')
	l.buf = buf
}

func appendEscaped(buf []byte, text string) []byte {
	const hex = "0123456789abcdef"
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == '"', r == '\\':
			buf = append(buf, '\\', byte(r))
		case r == '\n':
			buf = append(buf, `\n`...)
		case r == '\r':
			buf = append(buf, `\r`...)
		case r == '\t':
			buf = append(buf, `\t`...)
		case r < ' ', r == '\u2028', r == '\u2029', r == utf8.RuneError && size == 1:
			buf = append(buf, '\\', 'u', hex[r>>12], hex[r>>8&15], hex[r>>4&15], hex[r&15])
		default:
			buf = append(buf, text[:size]...)
		}
		text = text[size:]
	}
	return buf
}
