package http1

import (
	"bytes"
	"net/http"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

// Lengths that are not a number of bytes.
const (
	Chunked    = -1
	UntilClose = -2
)

// Framing says how a message's body is delimited, and what becomes of the connection.
type Framing struct {
	Length  int64 // or Chunked or UntilClose
	Close   bool  // the connection ends with this exchange
	Surplus int   // how much of what was parsed came after a request's head
}

// hopFields is what a header section says about its connection.
type hopFields struct {
	length    int64 // -1 if absent
	chunked   bool
	close     bool
	keepAlive bool
	upgrading bool
	upgrade   []byte
	nominated [][]byte // further fields that Connection names
	surplus   int      // what follows the section
}

// ParseRequest fills req, but for its Body, from what ReadHead or PeekHead returned. req then points into head.
func ParseRequest(head []byte, req *message.Request) (Framing, error) {
	line, rest, err := cutLine(head)
	if err != nil {
		return Framing{}, err
	}
	authority, err := parseRequestLine(line, req)
	if err != nil {
		return Framing{}, err
	}
	var hop hopFields
	if err := parseFields(rest, &req.Header, &hop); err != nil {
		return Framing{}, err
	}
	if err := req.TakeFields(authority); err != nil {
		return Framing{}, err
	}
	hop.dropNominated(&req.Header)

	old := req.Version == message.HTTP10
	framing := Framing{Length: max(hop.length, 0), Close: hop.close || (old && !hop.keepAlive), Surplus: hop.surplus}
	if hop.chunked {
		framing.Length = Chunked
	}
	switch {
	case hop.chunked && old:
		return Framing{}, message.Malformed("HTTP/1.0 has no Transfer-Encoding")
	case framing.Length != 0 && req.Method == http.MethodConnect:
		return Framing{}, message.Malformed("CONNECT cannot have a body")
	case hop.upgrading && !old && framing.Length == 0:
		req.Upgrade = hop.upgrade
	}
	req.Expects = req.Expects && !old && framing.Length != 0
	req.ContentLength = framing.Length
	return framing, nil
}

// parseRequestLine returns the authority, if the target has one.
func parseRequestLine(line []byte, req *message.Request) (authority []byte, err error) {
	method, rest := cut(line, ' ')
	target, version := cut(rest, ' ')
	if len(version) > 0 && bytes.IndexByte(line, '/') < 0 {
		return nil, ErrNotHTTP
	}
	if !message.IsToken(method) || !message.IsTarget(target) {
		return nil, message.Malformed("invalid request line")
	}
	req.Version, err = parseVersion(version)
	if err != nil {
		return nil, err
	}
	req.Method = message.Method(method)
	switch {
	case req.Method == http.MethodConnect:
		return target, nil
	case target[0] == '/', req.Method == http.MethodOptions && string(target) == "*":
		req.SetTarget(target)
		return nil, nil
	}
	return parseAbsoluteTarget(target, req)
}

func parseAbsoluteTarget(target []byte, req *message.Request) (authority []byte, err error) {
	scheme, rest, _ := bytes.Cut(target, []byte("://"))
	if len(rest) == 0 || (!message.EqualFold(scheme, "http") && !message.EqualFold(scheme, "https")) {
		return nil, message.Malformed("invalid request target")
	}
	end := bytes.IndexAny(rest, "/?")
	if end < 0 {
		end = len(rest)
	}
	req.SetTarget(rest[end:])
	if len(req.Path) == 0 {
		req.Path = []byte("/")
	}
	return rest[:end], nil
}

func parseVersion(version []byte) (message.Version, error) {
	switch {
	case string(version) == string(message.HTTP11):
		return message.HTTP11, nil
	case string(version) == string(message.HTTP10):
		return message.HTTP10, nil
	case len(version) == len(message.HTTP11) && bytes.HasPrefix(version, []byte("HTTP/")):
		return "", &message.Error{Status: http.StatusHTTPVersionNotSupported, Reason: "unsupported HTTP version"}
	}
	return "", message.Malformed("invalid HTTP version")
}

// ParseResponse fills resp, but for its Body, from what ReadHead returned. resp then points into head.
func ParseResponse(head []byte, method string, resp *message.Response) (Framing, error) {
	line, rest, err := cutLine(head)
	if err != nil {
		return Framing{}, err
	}
	versionText, line := cut(line, ' ')
	code, reason := cut(line, ' ')
	version, err := parseVersion(versionText)
	if err != nil {
		return Framing{}, err
	}
	status, ok := message.ParseDecimal(code)
	if !ok || len(code) != 3 || status < 100 || !message.IsFieldValue(reason) {
		return Framing{}, message.Malformed("invalid status line")
	}
	var hop hopFields
	if err := parseFields(rest, &resp.Header, &hop); err != nil {
		return Framing{}, err
	}
	hop.dropNominated(&resp.Header)
	resp.Status = int(status)
	resp.ContentLength = hop.length
	resp.Upgrade = nil

	old := version == message.HTTP10
	framing := Framing{Length: hop.length, Close: hop.close || (old && !hop.keepAlive)}
	switch {
	case hop.chunked && old:
		return Framing{}, message.Malformed("HTTP/1.0 has no Transfer-Encoding")
	case status == http.StatusSwitchingProtocols:
		framing.Length, resp.Upgrade = 0, hop.upgrade
	case method == http.MethodHead, !message.StatusAllowsBody(resp.Status):
		framing.Length = 0
	case hop.chunked:
		framing.Length = Chunked
	case hop.length < 0:
		framing.Length, framing.Close = UntilClose, true
	}
	return framing, nil
}

// parseFields adds a section's end-to-end fields to header and notes the others in hop.
func parseFields(section []byte, header *message.Header, hop *hopFields) error {
	hop.length = -1
	// Of the runs of lines that would be written just as they came, the longest is kept.
	var longest message.Lines
	run, from := section, len(header.Fields())
	for count := 0; len(section) > 0 && !startsWithCRLF(section); count++ {
		if count == message.MaxFields {
			return message.ErrHeadTooLarge
		}
		n, spelling := message.ScanToken(section)
		if n == 0 || n == len(section) || section[n] != ':' {
			return message.Malformed("invalid field name")
		}
		start := n + 1
		if start < len(section) && section[start] == ' ' {
			start++
		}
		end := start + message.ScanValue(section[start:])
		if end+1 >= len(section) || section[end] != '\r' || section[end+1] != '\n' {
			return message.Malformed("control character in a field value")
		}
		name, value := section[:n:n], message.TrimSpace(section[start:end:end])
		line, isHop := section, message.IsHopField(name)
		section = section[end+len("\r\n"):]
		if !isHop && start == n+len(": ") && len(value) == end-start {
			header.Adopt(name, value, spelling)
			continue
		}
		keepLonger(&longest, run[:len(run)-len(line)], from, header)
		if !isHop {
			header.Adopt(name, value, spelling)
		} else if err := hop.note(name, value); err != nil {
			return err
		}
		run, from = section, len(header.Fields())
	}
	keepLonger(&longest, run[:len(run)-len(section)], from, header)
	header.SetLines(longest)
	hop.surplus = len(section) - len("\r\n")
	if hop.chunked && hop.length >= 0 {
		return message.Malformed("both Content-Length and Transfer-Encoding")
	}
	return nil
}

// keepLonger takes a run that ends with header's last field.
func keepLonger(longest *message.Lines, run []byte, from int, header *message.Header) {
	if len(run) > len(longest.Text) {
		longest.Text, longest.From, longest.To = run, from, len(header.Fields())
	}
}

// note takes a field for which IsHopField is true.
func (hop *hopFields) note(name, value []byte) error {
	switch {
	case len(name) == len("content-length"):
		var err error
		hop.length, err = message.ParseLength(value, hop.length)
		return err
	case len(name) == len("transfer-encoding"):
		if hop.chunked || !message.EqualFold(value, "chunked") {
			return message.Malformed("Transfer-Encoding must be chunked, once")
		}
		hop.chunked = true
	case len(name) == len("upgrade"):
		if len(value) > 0 {
			hop.upgrade = value
		}
	case message.Lower(name[0]) == 'c': // Connection
		if string(value) != "keep-alive" {
			return hop.noteOptions(value)
		}
		hop.keepAlive = true
	}
	return nil
}

func (hop *hopFields) noteOptions(list []byte) error {
	const maxNominated = 16
	for len(list) > 0 {
		var option []byte
		option, list = cut(list, ',')
		option = message.TrimSpace(option)
		switch {
		case message.EqualFold(option, "close"):
			hop.close = true
		case message.EqualFold(option, "keep-alive"):
			hop.keepAlive = true
		case message.EqualFold(option, "upgrade"):
			hop.upgrading = true
		case message.EqualFold(option, "te"): // "TE: trailers" has to reach gRPC backends
		case len(hop.nominated) == maxNominated:
			return message.Malformed("too many Connection options")
		default:
			hop.nominated = append(hop.nominated, option)
		}
	}
	return nil
}

func (hop *hopFields) dropNominated(header *message.Header) {
	for _, name := range hop.nominated {
		header.DelFunc(func(f message.Field) bool { return message.EqualFold(f.Name, name) })
	}
}

func startsWithCRLF(text []byte) bool { return len(text) >= 2 && text[0] == '\r' && text[1] == '\n' }

func cutLine(text []byte) (line, rest []byte, err error) {
	line, rest = cut(text, '\n')
	end := len(line) - 1
	if end < 0 || line[end] != '\r' {
		return nil, nil, errLineEnding
	}
	return line[:end:end], rest, nil
}

func cut(text []byte, separator byte) (before, after []byte) {
	if i := bytes.IndexByte(text, separator); i >= 0 {
		return text[:i:i], text[i+1:]
	}
	return text, nil
}
