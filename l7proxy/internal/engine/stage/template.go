package stage

import (
	"encoding/json"
	"fmt"
	"html"
	"io"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/attribute"
)

// Template is text with Envoy's command operators, such as %RESPONSE_CODE% or %REQ(name):10%.
type Template struct{ parts []templatePart }

// templatePart is text, and then an operator if there is one.
type templatePart struct {
	literal string
	expand  func(*exchange) string
}

// exchange is what a Template can see: the request as the client sent it, and the response being replaced.
type exchange struct {
	req    *message.Request
	resp   *message.Response
	status int // of the replacement
	// added is what operators have expanded to so far.
	added int
}

// Escape makes a value harmless where it lands.
type Escape func(string) string

// operatorPattern wants three letters, so that "100%;" in CSS and "%C3%AB" in a link stay text.
// Its counted repeats compile to 170 KB, so that waits for the first template.
var operatorPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^%([A-Z_]{3,64})(?:\(([^)]{0,256})\))?(?::(\d{1,6}))?%`)
})

const (
	// MaxOperators is how many one template may have.
	MaxOperators = 1000
	// maxExpansion bounds what operators add to one response, since each may repeat a large header.
	maxExpansion = 256 << 10
)

// ParseTemplate also returns the operators that it does not know, which expand to "-".
func ParseTemplate(text string, escape Escape) (t Template, unknown []string, err error) {
	var literal strings.Builder
	for {
		before, after, found := strings.Cut(text, "%")
		if !found && literal.Len() == 0 {
			t.parts = append(t.parts, templatePart{literal: text}) // shared with its ConfigMap
			return t, unknown, nil
		}
		literal.WriteString(before)
		if !found {
			t.parts = append(t.parts, templatePart{literal: literal.String()})
			return t, unknown, nil
		}
		match := operatorPattern().FindStringSubmatch(text[len(before):])
		if match == nil {
			literal.WriteByte('%')
			text = strings.TrimPrefix(after, "%")
			continue
		}
		if len(t.parts) == MaxOperators {
			return Template{}, nil, fmt.Errorf("has over %d operators; use fewer, or write %%%% for a percent sign", MaxOperators)
		}
		value := operator(match[1], match[2])
		if value == nil {
			value, unknown = func(*exchange) string { return "" }, append(unknown, match[0])
		}
		width, _ := strconv.Atoi(match[3])
		t.parts = append(t.parts, templatePart{literal.String(), func(x *exchange) string { return escape(clip(value(x), width)) }})
		literal.Reset()
		text = text[len(before)+len(match[0]):]
	}
}

// Cost returns about how many bytes t takes.
func (t Template) Cost() (size int64) {
	const perPart = 160
	for _, part := range t.parts {
		size += perPart + int64(len(part.literal))
	}
	return size
}

func clip(value string, width int) string {
	if value == "" {
		return "-"
	}
	if width > 0 && len(value) > width {
		value = value[:width]
	}
	return strings.ToValidUTF8(value, "\uFFFD")
}

// render returns the text in pieces, so that a page is not copied for each response.
func (t Template) render(x *exchange) (out pieces) {
	defer x.req.Meter.Rest()
	for _, part := range t.parts {
		out = append(out, part.literal)
		if part.expand != nil && x.added < maxExpansion {
			x.req.Meter.Spend(x.req.Route.Namespace, 256)
			value := part.expand(x)
			x.req.Meter.Spend(x.req.Route.Namespace, len(value))
			out = append(out, value)
			x.added += len(value) + 32
		}
	}
	return out
}

// pieces is a body that is in memory.
type pieces []string

func (p pieces) size() (size int64) {
	for _, piece := range p {
		size += int64(len(piece))
	}
	return size
}

// Ready implements message.ReadyReader.
func (p *pieces) Ready() bool { return true }

func (p *pieces) Read(room []byte) (total int, err error) {
	for rest := *p; len(rest) > 0; *p = rest {
		n := copy(room[total:], rest[0])
		total += n
		rest[0] = rest[0][n:]
		if rest[0] != "" {
			return total, nil
		}
		rest = rest[1:]
	}
	return total, io.EOF
}

func operator(name, argument string) func(*exchange) string {
	switch name {
	case "REQ", "REQUEST_HEADER":
		return eitherHeader(argument, func(x *exchange, name string) ([]byte, bool) { return attribute.Header(name)(x.req) })
	case "RESP", "RESPONSE_HEADER":
		return eitherHeader(argument, func(x *exchange, name string) ([]byte, bool) { return x.resp.Header.Joined(name) })
	}
	if argument != "" {
		return nil
	}
	return plainOperators[name]
}

// eitherHeader reads "a?b" as header a, or failing that b.
func eitherHeader(names string, get func(*exchange, string) ([]byte, bool)) func(*exchange) string {
	return func(x *exchange) string {
		for name := range strings.SplitSeq(names, "?") {
			if value, ok := get(x, name); ok {
				return string(value)
			}
		}
		return ""
	}
}

var plainOperators = map[string]func(*exchange) string{
	"RESPONSE_CODE":  func(x *exchange) string { return strconv.Itoa(x.status) },
	"RESPONSE_FLAGS": func(x *exchange) string { return responseFlags[x.resp.Failure] },
	"RESPONSE_CODE_DETAILS": func(x *exchange) string {
		if x.resp.Failure == "" {
			return "via_upstream"
		}
		return string(x.resp.Failure)
	},
	"LOCAL_REPLY_BODY": localReplyBody,
	"PROTOCOL":         func(x *exchange) string { return string(x.req.Version) },
	"START_TIME":       func(x *exchange) string { return x.req.Start.UTC().Format("2006-01-02T15:04:05.000Z") },
	"DURATION":         func(x *exchange) string { return strconv.FormatInt(time.Since(x.req.Start).Milliseconds(), 10) },
	"DOWNSTREAM_REMOTE_ADDRESS": func(x *exchange) string {
		return netip.AddrPortFrom(x.req.Client, x.req.Conn.Remote.Port()).String()
	},
	"DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT": func(x *exchange) string { return x.req.Client.String() },
	"DOWNSTREAM_LOCAL_ADDRESS":               func(x *exchange) string { return x.req.Conn.Local.String() },
}

var responseFlags = map[message.Failure]string{
	message.NoEndpoints: "UH", message.ConnectFailed: "UF", message.Overflow: "UO", message.RetryBudget: "UO",
	message.Timeout: "UT", message.Reset: "UC", message.ProtocolError: "UPE",
	rateLimited: "RL", storeFailed: "RLSE", faultInjected: "FI",
}

// localReplyBody is the text of the proxy's own error. A backend's body is never shown.
func localReplyBody(x *exchange) string {
	body, ok := x.resp.Body.(*message.Bytes)
	if !ok || x.resp.Failure == "" {
		return ""
	}
	return string(body.Unread())
}

// BodyEscape returns the escaping for a body of the given Content-Type.
func BodyEscape(contentType string) Escape {
	media, _, _ := strings.Cut(strings.ToLower(contentType), ";")
	media = strings.TrimSpace(media)
	switch {
	case media == "text/plain":
		return func(value string) string { return value }
	case strings.HasSuffix(media, "json"), strings.HasSuffix(media, "script"):
		return escapeString
	default:
		return html.EscapeString // also right for XML, and safe should a browser guess
	}
}

// otherQuotes are the ways out of a JavaScript string that JSON leaves open.
var otherQuotes = strings.NewReplacer("'", `\u0027`, "`", `\u0060`, "$", `\u0024`)

func escapeString(value string) string {
	quoted, _ := json.Marshal(value) // a string always encodes
	return otherQuotes.Replace(string(quoted[1 : len(quoted)-1]))
}

// addressHeaders hold URLs or paths.
var addressHeaders = []string{"location", "content-location", "refresh", "link", "set-cookie"}

func holdsAddresses(header string) bool {
	return slices.Contains(addressHeaders, strings.ToLower(header))
}

// keptInAddresses leaves slashes, for paths. What could start a host, a parameter or an attribute stays escaped.
var keptInAddresses = strings.NewReplacer("%2F", "/", "+", "%20")

// HeaderEscape returns the escaping for the named header. Control characters never reach any header.
func HeaderEscape(name string) Escape {
	if !holdsAddresses(name) {
		return func(value string) string { return value }
	}
	return func(value string) string {
		return strings.ReplaceAll(keptInAddresses.Replace(url.QueryEscape(value)), "//", "/%2F")
	}
}
