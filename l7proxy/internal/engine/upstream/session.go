package upstream

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// A token is a format version, a pin, two times in Unix milliseconds, and a MAC that also covers the rule's name.
const (
	tokenVersion = 1
	tokenPayload = 1 + 3*8
	tokenMAC     = 16
)

type token struct {
	pin              uint64
	issued, lastUsed time.Time
}

// pinOf names an endpoint in a way that reveals nothing without the key.
func pinOf(key []byte, backend string, e table.Endpoint) uint64 {
	return binary.BigEndian.Uint64(sign(key, "pin", []byte(backend+"|"+hostKey(e)))) | 1
}

func sign(key []byte, purpose string, data []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write(append(append([]byte(purpose), 0), data...))
	return mac.Sum(nil)[:tokenMAC]
}

// sessions keeps clients on their endpoints. It stores nothing: the token has it all.
type sessions struct {
	config  table.Session
	key     []byte
	purpose string
	split   *split
}

func newSessions(key []byte, rule *table.Rule, s *split) *sessions {
	config := *rule.Session
	if config.Name == "" {
		config.Name = fmt.Sprintf("weft-session-%08x", uint32(xxhash.Sum64String(rule.Name)))
	}
	return &sessions{config: config, key: key, purpose: "session " + rule.Name, split: s}
}

func (s *sessions) Serve(req *message.Request) *message.Response {
	now := req.Start
	presented, others := s.presented(req, now)
	target := s.shareWithPin(presented.pin)
	setCookie := ""
	if named := s.split.named(req); named != nil {
		target = named
	} else if target == nil {
		presented = token{}
		target, setCookie = s.split.pick(req)
	}
	req.Pin = presented.pin
	resp := target.serve(req, setCookie)
	if resp.Source == nil || target.backend == nil {
		return resp // no endpoint answered
	}
	switch pin := target.backend.pinAt(resp.Source); {
	case pin != presented.pin:
		s.issue(req, resp, token{pin, now, now}, others)
	case s.config.IdleTimeout > 0:
		s.issue(req, resp, token{pin, presented.issued, now}, others)
	}
	return resp
}

// pinAt returns the pin of the member that served an exchange.
func (b *backend) pinAt(source message.Releaser) uint64 {
	if x, ok := source.(*exchange); ok {
		return b.cluster.pins()[x.index]
	}
	return 0
}

// shareWithPin returns the share that has the pinned endpoint, whatever its weight.
func (s *sessions) shareWithPin(pin uint64) *share {
	for i := 0; pin != 0 && i < len(s.split.shares); i++ {
		if b := s.split.shares[i].backend; b != nil {
			if index, ok := b.cluster.byPin()[pin]; ok && b.healthy(index) {
				return &s.split.shares[i]
			}
		}
	}
	return nil
}

// Rules may be given one session name, as when a policy on a Service sets it, and yet must not share
// sessions. So the value is a list with one token for each of the last few rules that the client used.
const (
	tokenSeparator = "."
	maxTokens      = 8
)

// presented returns this rule's live token, if any, and the tokens of other rules.
func (s *sessions) presented(req *message.Request, now time.Time) (own token, others [][]byte) {
	value := req.Header.Get(s.config.Name)
	if !s.config.Header {
		value, _ = req.Header.Cookie(s.config.Name)
	}
	for _, text := range bytes.SplitN(value, []byte(tokenSeparator), maxTokens+1) {
		raw, err := base64.RawURLEncoding.AppendDecode(nil, text)
		if err != nil || len(raw) != tokenPayload+tokenMAC || raw[0] != tokenVersion {
			continue
		}
		if t, ok := s.decode(raw); !ok {
			others = append(others, text)
		} else if s.live(t, now) {
			own = t
		}
	}
	return own, others[:min(len(others), maxTokens-1)]
}

// decode reports whether the token was signed for this rule.
func (s *sessions) decode(raw []byte) (token, bool) {
	field := func(i int) uint64 { return binary.BigEndian.Uint64(raw[1+8*i:]) }
	t := token{field(0), time.UnixMilli(int64(field(1))), time.UnixMilli(int64(field(2)))}
	return t, hmac.Equal(raw[tokenPayload:], sign(s.key, s.purpose, raw[:tokenPayload]))
}

func (s *sessions) live(t token, now time.Time) bool {
	within := func(since time.Time, limit time.Duration) bool { return limit <= 0 || now.Sub(since) < limit }
	return within(t.issued, s.config.AbsoluteTimeout) && within(t.lastUsed, s.config.IdleTimeout)
}

// encode signs t, and returns it as text.
func (s *sessions) encode(t token) []byte {
	raw := []byte{tokenVersion}
	for _, field := range []uint64{t.pin, uint64(t.issued.UnixMilli()), uint64(t.lastUsed.UnixMilli())} {
		raw = binary.BigEndian.AppendUint64(raw, field)
	}
	return base64.RawURLEncoding.AppendEncode(nil, append(raw, sign(s.key, s.purpose, raw)...))
}

func (s *sessions) issue(req *message.Request, resp *message.Response, t token, others [][]byte) {
	value := string(bytes.Join(slices.Insert(others, 0, s.encode(t)), []byte(tokenSeparator)))
	if s.config.Header {
		resp.Header.Set(s.config.Name, value)
		return
	}
	cookie := s.config.Name + "=" + value + "; Path=/; HttpOnly"
	if s.config.Permanent && s.config.AbsoluteTimeout > 0 {
		left := s.config.AbsoluteTimeout - t.lastUsed.Sub(t.issued)
		cookie += "; Max-Age=" + strconv.Itoa(int((left+time.Second-1)/time.Second))
	}
	if req.Scheme() == "https" {
		cookie += "; Secure"
	}
	resp.Header.Add("set-cookie", cookie)
}
