package message

import (
	"bytes"
	"net/url"
)

// QueryParam returns the first value of a query parameter, decoded.
func (r *Request) QueryParam(name string) ([]byte, bool) {
	for pair := range bytes.SplitSeq(r.Query, []byte("&")) {
		if key, value, _ := bytes.Cut(pair, []byte("=")); string(UnescapeQuery(key)) == name {
			return UnescapeQuery(value), true
		}
	}
	return nil, false
}

// UnescapeQuery decodes a name or a value. It keeps malformed text as it is, so that a stray percent sign cannot hide a parameter.
func UnescapeQuery(text []byte) []byte {
	if !bytes.ContainsAny(text, "%+") {
		return text
	}
	decoded, err := url.QueryUnescape(string(text))
	if err != nil {
		return text
	}
	return []byte(decoded)
}
