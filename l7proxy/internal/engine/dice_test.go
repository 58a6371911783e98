package engine

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/http2/hpack"
)

// dice make a generated test's choices: from a fuzzer's input while that lasts, and then from a seed.
type dice struct {
	input []byte
	rest  *rand.Rand
}

func newDice(seed uint64, input []byte) *dice { return &dice{input, rand.New(rand.NewPCG(seed, 0))} }

// roll returns a number below n.
func (d *dice) roll(n int) int {
	value := d.rest.IntN(n)
	if len(d.input) > 0 && n <= 256 {
		value, d.input = int(d.input[0])%n, d.input[1:]
	}
	return value
}

func (d *dice) oneIn(n int) bool { return d.roll(n) == n-1 }

func pick[T any](d *dice, among ...T) T { return among[d.roll(len(among))] }

// size is at most limit, and often at the edge of a buffer, a frame or a window.
func (d *dice) size(limit int) int {
	edge := pick(d, 1, 127, 4096, 8192, 16384, 32768, 65535) + d.roll(3) - 1
	return min(limit, pick(d, d.roll(64), d.roll(2000), d.roll(limit+1), edge))
}

var noise = sync.OnceValue(func() []byte {
	data := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it cannot fail
	return data
})

// noise returns n bytes, which nobody may change.
func (d *dice) noise(n int) []byte { return noise()[d.roll(1<<20):][:n:n] }

// fieldValue returns any bytes that a field may hold. Values recur, so that compression tables find them.
func (d *dice) fieldValue(limit int) string {
	length := min(limit, pick(d, 0, 1, 5, 20, 20, 60, 126, 127, 128, 700, 4060, 4100, 17_000))
	value, plain := slices.Clone(noise()[d.roll(3):][:length]), !d.oneIn(4)
	for i, c := range value {
		switch inner := i > 0 && i < length-1; {
		case plain:
			value[i] = 'a' + c%26
		case inner && (c == ' ' || c == '\t'):
		case c <= ' ' || c == 0x7f:
			value[i] = '!' + c%32
		}
	}
	return string(value)
}

// fields returns end-to-end fields, of about limit bytes at most.
func (d *dice) fields(limit int) (list fieldList) {
	for count := pick(d, 0, 2, 8, 8, 30, 150); count > 0 && limit > 0; count-- {
		name := pick(d, "accept", "authorization", "cookie", "set-cookie", "etag", "x-"+strings.Repeat("n", 130), fmt.Sprint("x-", d.roll(40)))
		value := d.fieldValue(min(limit, pick(d, 20, 200, limit)))
		if name == "cookie" {
			value = "c=" + value
		}
		list = append(list, hpack.HeaderField{Name: name, Value: value})
		limit -= len(name) + len(value)
	}
	return list
}

// letter is what a request and a response both have.
type letter struct {
	fields, trailer fieldList
	body            []byte
	sized           bool
}

func (d *dice) letter(headLimit, bodySize int) letter {
	l := letter{fields: d.fields(headLimit), body: d.noise(bodySize)}
	for range pick(d, 0, 0, 1, 4) {
		l.trailer = append(l.trailer, hpack.HeaderField{Name: fmt.Sprint("x-late-", d.roll(3)), Value: d.fieldValue(700)})
	}
	l.sized = l.trailer == nil && d.oneIn(2)
	return l
}

// head adds what the letter says of its length and trailer to its fields.
func (l letter) head(pseudo ...string) fieldList {
	head := append(listOf(pseudo...), l.fields...)
	if l.sized {
		head = append(head, listOf(fmt.Sprint("content-length: ", len(l.body)))...)
	}
	if l.trailer != nil {
		head = append(head, listOf("trailer: "+strings.Join(slices.Sorted(maps.Keys(l.trailer.header())), ", "))...)
	}
	return head
}

func (l letter) String() string { return describe(l.fields.header(), l.body, l.trailer.header()) }

type fieldList []hpack.HeaderField

// listOf takes fields as "name: value".
func listOf(fields ...string) (list fieldList) {
	for _, field := range fields {
		name, value, _ := strings.Cut(field, ": ")
		list = append(list, hpack.HeaderField{Name: name, Value: value})
	}
	return list
}

func (list fieldList) header() http.Header {
	header := http.Header{}
	for _, f := range list {
		header.Add(f.Name, f.Value)
	}
	return header
}

func (list fieldList) get(name string) string { return list.header().Get(name) }

// addedInTransit are the fields that the proxy or net/http may add.
var addedInTransit = []string{
	"Content-Length", "Content-Type", "Date", "Trailer", "User-Agent", "X-Forwarded-For", "X-Forwarded-Proto", "X-Request-Id",
}

// describe is equal for messages that mean the same.
func describe(header http.Header, body []byte, trailer http.Header) string {
	return describeFields(header) + "body " + digest(body) + "\n" + describeFields(trailer)
}

func describeFields(header http.Header) string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(header)) {
		values := header[name]
		if name == "Cookie" {
			values = []string{strings.Join(values, "; ")}
		}
		for _, value := range values {
			if !strings.HasPrefix(name, ":") && !slices.Contains(addedInTransit, name) {
				fmt.Fprintf(&text, "%s: %.20q %s\n", name, value, digest([]byte(value)))
			}
		}
	}
	return text.String()
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return fmt.Sprintf("(%d bytes, %x)", len(data), sum[:6])
}

// choppy cuts what is written at random places.
type choppy struct {
	net.Conn
	dice *dice
}

func (c choppy) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		rest, n := p[written:], 0
		n, err = c.Conn.Write(rest[:min(len(rest), pick(c.dice, 1+c.dice.roll(12), 1+c.dice.roll(len(rest)), len(rest), len(rest)))])
		written += n
	}
	return written, err
}
