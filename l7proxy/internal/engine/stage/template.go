package stage

import (
	"encoding/json"
	"html"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/stage/attribute"
)

// Template is text with Envoy's command operators, such as %RESPONSE_CODE% or %REQ(name):10%.
type Template struct{ parts []templatePart }

type templatePart struct {
	literal string
	expand  func(*exchange) string
}

// exchange is what a Template can see: the request as the client sent it, and the response being replaced.
type exchange struct {
	req    *message.Request
	resp   *message.Response
	status int // of the replacement
}

// Escape makes a value harmless where it lands.
type Escape func(string) string

// operatorPattern wants three letters, so that "100%;" in CSS and "%C3%AB" in a link stay text.
var operatorPattern = regexp.MustCompile(`%%|%([A-Z_]{3,})(?:\(([^)]*)\))?(?::(\d{1,6}))?%`)

// ParseTemplate also returns the operators that it does not know, which expand to "-".
func ParseTemplate(text string, escape Escape) (t Template, unknown []string) {
	for {
		at := operatorPattern.FindStringIndex(text)
		if at == nil {
			t.parts = append(t.parts, templatePart{literal: text})
			return t, unknown
		}
		match := operatorPattern.FindStringSubmatch(text[at[0]:at[1]])
		part := templatePart{literal: text[:at[0]]}
		if match[0] == "%%" {
			part.literal += "%"
		} else if value := operator(match[1], match[2]); value == nil {
			part.literal += "-"
			unknown = append(unknown, match[0])
		} else {
			width, _ := strconv.Atoi(match[3])
			part.expand = func(x *exchange) string { return escape(clip(value(x), width)) }
		}
		t.parts = append(t.parts, part)
		text = text[at[1]:]
	}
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

// maxExpansion bounds what operators add, since each may repeat a large header.
const maxExpansion = 256 << 10

func (t Template) render(x *exchange) (out []byte) {
	added := 0
	for _, part := range t.parts {
		out = append(out, part.literal...)
		if part.expand != nil && added < maxExpansion {
			value := part.expand(x)
			out = append(out, value...)
			added += len(value)
		}
	}
	return out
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

// HeaderEscape returns the escaping for the named header. Control characters never reach any header.
func HeaderEscape(name string) Escape {
	switch strings.ToLower(name) {
	case "location", "content-location", "refresh", "link", "set-cookie":
		// Slashes stay, for paths; what could start a host, a parameter or an attribute does not.
		return func(value string) string {
			escaped := strings.NewReplacer("%2F", "/", "+", "%20").Replace(url.QueryEscape(value))
			return strings.ReplaceAll(escaped, "//", "/%2F")
		}
	}
	return func(value string) string { return value }
}
