package message

import (
	"bytes"
)

const alphanumeric = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

var (
	tokenBytes = byteSet(alphanumeric + "!#$%&'*+-.^_`|~")
	hostBytes  = byteSet(alphanumeric + "-._~")
	ipv6Bytes  = byteSet("0123456789abcdefABCDEF:.")
	digitBytes = byteSet("0123456789")
)

func byteSet(members string) *[256]bool {
	var set [256]bool
	for _, c := range []byte(members) {
		set[c] = true
	}
	return &set
}

func allIn[T string | []byte](set *[256]bool, text T) bool {
	for i := range len(text) {
		if !set[text[i]] {
			return false
		}
	}
	return true
}

// IsToken reports whether text can be a method or a field name.
func IsToken[T string | []byte](text T) bool { return len(text) > 0 && allIn(tokenBytes, text) }

// IsFieldValue reports whether text is free of control characters other than tab.
func IsFieldValue[T string | []byte](text T) bool {
	for i := range len(text) {
		if c := text[i]; (c < ' ' && c != '\t') || c == 0x7f {
			return false
		}
	}
	return true
}

// IsTarget reports whether text can be a request target: no space, control character or fragment.
func IsTarget(text []byte) bool {
	for _, c := range text {
		if c <= ' ' || c == 0x7f || c == '#' {
			return false
		}
	}
	return len(text) > 0
}

// IsHost reports whether text is a name or an IP literal, with or without a port.
func IsHost(text []byte) bool {
	if len(text) > len(":65535")+255 {
		return false
	}
	if colon := bytes.LastIndexByte(text, ':'); colon >= 0 && text[len(text)-1] != ']' {
		if !allIn(digitBytes, text[colon+1:]) {
			return false
		}
		text = text[:colon]
	}
	if len(text) > 2 && text[0] == '[' && text[len(text)-1] == ']' {
		return allIn(ipv6Bytes, text[1:len(text)-1])
	}
	return len(text) > 0 && len(text) <= 255 && allIn(hostBytes, text)
}

// IsHopField reports whether a field describes one connection or one message's framing.
// The proxy writes such fields itself and never copies them.
func IsHopField(name []byte) bool {
	switch len(name) {
	case len("upgrade"):
		return EqualFold(name, "upgrade")
	case len("connection"):
		return EqualFold(name, "connection") || EqualFold(name, "keep-alive")
	case len("content-length"):
		return EqualFold(name, "content-length")
	case len("proxy-connection"):
		return EqualFold(name, "proxy-connection")
	case len("transfer-encoding"):
		return EqualFold(name, "transfer-encoding")
	}
	return false
}

// SetTarget splits a request target into Path and Query, without copying it.
func (r *Request) SetTarget(target []byte) {
	r.Path, r.Query = target, nil
	if mark := bytes.IndexByte(target, '?'); mark >= 0 {
		r.Path, r.Query = target[:mark:mark], target[mark+1:]
	}
}

// StatusAllowsBody reports whether a response with this status can have a body.
func StatusAllowsBody(status int) bool { return status >= 200 && status != 204 && status != 304 }
