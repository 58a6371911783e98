package match

import (
	"encoding/json"
	"strconv"
	"strings"
	"unicode/utf8"
)

type tokenKind uint8

const (
	endToken tokenKind = iota
	operatorToken
	nameToken
	numberToken
	stringToken
	addressSetToken
	portGroupToken
)

type token struct {
	kind   tokenKind
	offset int
	text   string
	number number // of a numberToken
}

// String shows the token in a message.
func (t token) String() string {
	const longest = 60
	switch {
	case t.kind == endToken:
		return "the end of the match"
	case len(t.text) > longest:
		return strconv.Quote(t.text[:longest] + "...")
	default:
		return strconv.Quote(t.text)
	}
}

const (
	digits    = "0123456789"
	hexDigits = digits + "abcdefABCDEF"
	letters   = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	nameStart = letters + "_."
	blanks    = " \t\r\n"
)

// operators has each operator before any that is a prefix of it.
var operators = []string{"==", "!=", "<=", ">=", "&&", "||", "..", "<", ">", "!", "(", ")", "{", "}", "[", "]", ","}

// remedies are for characters that people bring from other languages.
var remedies = map[rune]string{
	'=':  `compare with "=="`,
	'&':  `join conditions with "&&"`,
	'|':  `join alternatives with "||"`,
	'\'': "put a port's name in double quotes",
	'-':  `write a range as "1000 <= tcp.dst <= 2000", and a set's name with "." or "_" in place of "-"`,
	'/':  "write a mask directly after its value, as in 10.0.0.0/8",
	':':  `compare the port separately, as in "tcp.dst == 80"`,
}

// span returns how many of the leading bytes of s are in set.
func span(s, set string) (n int) {
	for n < len(s) && strings.IndexByte(set, s[n]) >= 0 {
		n++
	}
	return n
}

// tokenize splits expr. The last token is an endToken.
func tokenize(expr string) ([]token, *fault) {
	// OVN's C code would stop at a NUL, and OVSDB stores only UTF-8.
	if i := strings.IndexFunc(expr, func(r rune) bool { return r == 0 || r == utf8.RuneError }); i >= 0 {
		return nil, faultAt(i, "the match holds a NUL or a byte that is not UTF-8; remove it")
	}
	var tokens []token
	for offset := 0; ; {
		start, err := skipBlanks(expr, offset)
		if err != nil {
			return nil, err
		}
		next, err := scan(expr[start:])
		if err != nil {
			err.offset += start
			return nil, err
		}
		next.offset = start
		tokens = append(tokens, next)
		if next.kind == endToken {
			return tokens, nil
		}
		offset = start + len(next.text)
	}
}

// skipBlanks returns where the next token starts, past blanks and comments.
func skipBlanks(expr string, offset int) (int, *fault) {
	for {
		offset += span(expr[offset:], blanks)
		rest := expr[offset:]
		if !strings.HasPrefix(rest, "//") && !strings.HasPrefix(rest, "/*") {
			return offset, nil
		}
		line, _, hasNewline := strings.Cut(rest, "\n")
		if rest[1] == '/' {
			if !hasNewline {
				// ovn-northd appends ")" to many matches, which the comment would swallow.
				return 0, faultAt(offset, `a "//" comment must end with a line break; use "/* ... */"`)
			}
			offset += len(line)
			continue
		}
		comment, _, closed := strings.Cut(line[len("/*"):], "*/")
		if !closed {
			return 0, faultAt(offset, `the comment is not closed; put "*/" on the same line`)
		}
		offset += len("/*") + len(comment) + len("*/")
	}
}

// scan reads the token that s starts with.
func scan(s string) (token, *fault) {
	if s == "" {
		return token{kind: endToken}, nil
	}
	for _, operator := range operators {
		if s[0] == operator[0] && strings.HasPrefix(s, operator) {
			return token{kind: operatorToken, text: operator}, nil
		}
	}
	switch first := s[0]; {
	case startsNumber(s):
		return scanNumber(s)
	case first == '"':
		return scanString(s)
	case first == '$':
		return scanSetName(s, addressSetToken)
	case first == '@':
		return scanSetName(s, portGroupToken)
	case span(s[:1], letters+"_") > 0:
		return token{kind: nameToken, text: s[:span(s, nameStart+digits)]}, nil
	}
	stray, _ := utf8.DecodeRuneInString(s)
	remedy, known := remedies[stray]
	if !known {
		remedy = "remove it"
	}
	return token{}, faultAt(0, "unexpected character %+q; %s", stray, remedy)
}

// startsNumber tells a MAC or IPv6 address that starts with a letter from a
// name by the colon after its first group.
func startsNumber(s string) bool {
	group := span(s, hexDigits)
	return span(s[:1], digits) > 0 || strings.HasPrefix(s, "::") || group > 0 && strings.HasPrefix(s[group:], ":")
}

func scanSetName(s string, kind tokenKind) (token, *fault) {
	if span(s[1:], nameStart) == 0 {
		return token{}, faultAt(0, "%q must be followed by a name that starts with a letter", s[:1])
	}
	return token{kind: kind, text: s[:1+span(s[1:], nameStart+digits)]}, nil
}

func scanString(s string) (token, *fault) {
	for i := 1; i < len(s); i++ {
		switch s[i] {
		case '\\':
			i++
		case '"':
			var value string
			// A lone surrogate decodes to U+FFFD here, and is an error in OVN.
			if json.Unmarshal([]byte(s[:i+1]), &value) != nil || strings.ContainsAny(value, "\x00\ufffd") {
				return token{}, faultAt(0, "the string has a bad escape or a control character; write it as in JSON")
			}
			return token{kind: stringToken, text: s[:i+1]}, nil
		}
	}
	return token{}, faultAt(0, "the string is not closed; add a double quote")
}
