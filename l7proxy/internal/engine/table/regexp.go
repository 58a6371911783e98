package table

import (
	"bytes"
	"fmt"
	"io"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

// MaxRegexpSize is the most instructions that an expression may compile to. One of 4,096 characters fits if it repeats nothing.
const MaxRegexpSize = 5000

// Regexp is a tenant's RE2 expression, whose cost is known. It is compiled when it is first needed.
type Regexp struct {
	// prefix starts every text that matches, which spares most of a host's expressions their run.
	prefix              []byte
	source, namespace   string
	size, runes, groups int
	compiled            func() *regexp.Regexp
}

// WholeRegexp returns an expression that must cover a whole value. An error names the remedy.
func WholeRegexp(namespace, source string) (*Regexp, error) {
	return newRegexp(namespace, source, anchor(source))
}

func anchor(source string) string { return `^(?:` + source + `)$` }

// SearchRegexp returns an expression that may match anywhere in a value.
func SearchRegexp(namespace, source string) (*Regexp, error) {
	return newRegexp(namespace, source, `(?:`+source+`)`)
}

// TooCostlyError refuses an expression that is valid.
type TooCostlyError string

func (e TooCostlyError) Error() string { return string(e) }

func newRegexp(namespace, source, enclosed string) (*Regexp, error) {
	r, err := parseRegexp(namespace, source, enclosed)
	if err != nil {
		return nil, err
	}
	if r.size > MaxRegexpSize {
		return nil, TooCostlyError(fmt.Sprintf(
			"it compiles to %d instructions, and the limit is %d; use * or + in place of large counts in braces", r.size, MaxRegexpSize))
	}
	r.compiled = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`()` + enclosed) })
	return r, nil
}

func parseRegexp(namespace, source, enclosed string) (*Regexp, error) {
	// Alone first: "a)|(b" would parse inside the group, and escape it.
	effort := parsingEffort(source)
	if effort > maxEffort {
		return nil, TooCostlyError("its Unicode classes take too long to read; use fewer, and no wide range of characters under (?i)")
	}
	var tree *syntax.Regexp
	_, err := syntax.Parse(source, syntax.Perl)
	// The empty group keeps package regexp from building its one-pass form, whose size is the square of the program's.
	if err == nil {
		tree, err = syntax.Parse(`()`+enclosed, syntax.Perl)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; use RE2 syntax", err)
	}
	r := &Regexp{source: source, namespace: namespace, prefix: anchoredPrefix(tree), groups: tree.MaxCap(), runes: effort / 2}
	r.size = r.measure(tree)
	return r, nil
}

// maxEffort is about 10 ms.
const maxEffort = 250_000

var (
	foldsCase = regexp.MustCompile(`\(\?[a-zA-Z-]*i`)
	rangeEnd  = regexp.MustCompile(`-(?:\\x\{0*([0-9A-Fa-f]{1,6})\}|([^\x00-\x7f]))`)
)

// parsingEffort bounds the characters that the parser visits: it copies a table for each named class, and folds a range one by one.
func parsingEffort(source string) (effort int) {
	const tableSize, lastFolded = 1500, 0x1e943
	effort = tableSize * (strings.Count(source, `\p`) + strings.Count(source, `\P`))
	if !foldsCase.MatchString(source) {
		return effort
	}
	for _, end := range rangeEnd.FindAllStringSubmatch(source, -1) {
		last, err := strconv.ParseInt(end[1], 16, 32)
		if err != nil {
			last = int64([]rune(end[2])[0])
		}
		effort += int(min(last, lastFolded))
	}
	return effort
}

// Widened returns an expression that matches whatever r does, and more, and needs no program.
func (r *Regexp) Widened() *Regexp {
	return &Regexp{prefix: r.prefix, source: r.source, namespace: r.namespace}
}

// WidenedRegexp is WholeRegexp and Widened, for a source that is not worth any effort.
func WidenedRegexp(namespace, source string) *Regexp {
	if parsingEffort(source) == 0 {
		if r, err := parseRegexp(namespace, source, anchor(source)); err == nil {
			return r.Widened()
		}
	}
	return &Regexp{source: source, namespace: namespace}
}

// measure returns the instructions that a tree compiles to, without expanding its repetitions.
func (r *Regexp) measure(tree *syntax.Regexp) (size int) {
	// An instruction keeps alive the node that its runes are in.
	const runesPerNode = 16
	if len(tree.Rune) > 0 {
		r.runes += runesPerNode + len(tree.Rune)
	}
	for _, sub := range tree.Sub {
		size += r.measure(sub)
	}
	switch tree.Op {
	case syntax.OpLiteral:
		return len(tree.Rune)
	case syntax.OpConcat:
		return size
	case syntax.OpAlternate:
		return size + len(tree.Sub) - 1
	case syntax.OpCapture, syntax.OpStar:
		return size + 2
	case syntax.OpRepeat:
		if tree.Max < 0 {
			return max(tree.Min, 1)*size + 2
		}
		return max(tree.Max*size+tree.Max-tree.Min, 1)
	}
	return size + 1
}

func anchoredPrefix(tree *syntax.Regexp) []byte {
	anchored := false
	for _, part := range tree.Sub[min(1, len(tree.Sub)):] {
		switch {
		case part.Op == syntax.OpBeginText:
			anchored = true
		case anchored && part.Op == syntax.OpLiteral && part.Flags&syntax.FoldCase == 0 && !slices.Contains(part.Rune, utf8.RuneError):
			return []byte(string(part.Rune))
		default:
			return nil
		}
	}
	return nil
}

// String returns the expression as it was written.
func (r *Regexp) String() string { return r.source }

// Cost returns about how many bytes the compiled form takes.
func (r *Regexp) Cost() int64 {
	return int64(1024 + 80*r.size + 8*r.runes + 16*r.groups + 2*len(r.source))
}

// Match spends on req's Meter. Its result means nothing once that is exhausted.
func (r *Regexp) Match(req *message.Request, text []byte) bool {
	if !bytes.HasPrefix(text, r.prefix) {
		req.Meter.Spend(r.namespace, 1)
		return false
	}
	if r.compiled == nil {
		return true
	}
	if steps := r.size * (len(text) + 1); steps <= budget.StepsPerSlice {
		return req.Meter.Spend(r.namespace, steps) && r.compiled().Match(text)
	}
	threads := int64(r.size * (128 + 16*r.groups))
	req.Account.Charge(threads)
	defer req.Account.Charge(-threads)
	return r.compiled().MatchReader(&pacedText{r, req, text})
}

// pacedText is what lets a long match be interrupted.
type pacedText struct {
	regexp *Regexp
	req    *message.Request
	rest   []byte
}

func (t *pacedText) ReadRune() (c rune, size int, err error) {
	if len(t.rest) == 0 || !t.req.Meter.Spend(t.regexp.namespace, t.regexp.size) {
		return 0, 0, io.EOF
	}
	if t.req.Meter.Paced() && t.req.Account.WasShed() {
		t.req.Meter.Exhaust()
	}
	c, size = utf8.DecodeRune(t.rest)
	t.rest = t.rest[size:]
	return c, size, nil
}
