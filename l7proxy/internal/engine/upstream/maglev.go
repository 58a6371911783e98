package upstream

import (
	"crypto/rand"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

const defaultMaglevSize = 65537

// maglevTable returns the lookup table of Eisenbud et al., "Maglev" (NSDI 2016), section 3.4.
// It depends only on the set of endpoints, so every proxy computes the same one.
func (c *cluster) maglevTable(size int) []int32 {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.serving) < 2 {
		return append([]int32{}, c.serving...)
	}
	if c.maglevs[size] == nil {
		if c.maglevs == nil {
			c.maglevs = map[int][]int32{}
		}
		c.maglevs[size] = c.fillMaglev(nextPrime(uint64(max(size, 2))))
	}
	return c.maglevs[size]
}

func (c *cluster) fillMaglev(size uint64) []int32 {
	type walk struct {
		member     int32
		key        string
		slot, skip uint64
	}
	walks := make([]walk, len(c.serving))
	for i, member := range c.serving {
		key := hostKey(c.members[member].Endpoint)
		walks[i] = walk{member, key, xxhash.Sum64String(key) % size, xxhash.Sum64String("skip|"+key)%(size-1) + 1}
	}
	slices.SortFunc(walks, func(a, b walk) int { return strings.Compare(a.key, b.key) })

	slots := slices.Repeat([]int32{-1}, int(size))
	for filled := range slots {
		w := &walks[filled%len(walks)]
		for slots[w.slot] >= 0 {
			w.slot = (w.slot + w.skip) % size
		}
		slots[w.slot] = w.member
	}
	return slots
}

// nextPrime guards the table's size: with any other, a walk could miss the free slots for ever.
func nextPrime(n uint64) uint64 {
	for divisor := uint64(2); divisor*divisor <= n; divisor++ {
		if n%divisor == 0 {
			return nextPrime(n + 1)
		}
	}
	return n
}

// hashRequest returns zero if req has nothing to hash. If it mints a cookie, it returns the Set-Cookie value.
func hashRequest(config *table.Hash, req *message.Request) (hash uint64, setCookie string) {
	mix := func(value []byte) {
		hash = hash*31 + xxhash.Sum64(value)
	}
	if config.SourceIP {
		address := req.Client.As16()
		mix(address[:])
	}
	for _, name := range config.Headers {
		if value, ok := outsideHeader(req, name); ok {
			mix(value)
		}
		for value := range req.Header.Values(name) {
			mix(value)
		}
	}
	for _, name := range config.Query {
		if value, ok := req.QueryParam(name); ok {
			mix(value)
		}
	}
	if cookie := config.Cookie; cookie != nil {
		if value, ok := req.Header.Cookie(cookie.Name); ok {
			mix(value)
		} else if cookie.TTL != nil {
			minted := rand.Text()
			mix([]byte(minted))
			setCookie = formatHashCookie(cookie, minted)
		}
	}
	return hash, setCookie
}

// outsideHeader returns the parts of a request that are named like fields, but are not kept among them.
func outsideHeader(req *message.Request, name string) ([]byte, bool) {
	switch {
	case name == ":authority", strings.EqualFold(name, "host"):
		return req.Host, true
	case name == ":path":
		return req.AppendTarget(nil), true
	case name == ":method":
		return []byte(req.Method), true
	case name == ":scheme":
		return []byte(req.Scheme()), true
	}
	return nil, false
}

func formatHashCookie(cookie *table.HashCookie, value string) string {
	parts := []string{cookie.Name + "=" + value}
	if seconds := int(cookie.TTL.Seconds()); seconds > 0 {
		parts = append(parts, "Max-Age="+strconv.Itoa(seconds))
	}
	if !slices.ContainsFunc(cookie.Attributes, func(a table.Header) bool { return strings.EqualFold(a.Name, "path") }) {
		parts = append(parts, "Path=/")
	}
	for _, attribute := range cookie.Attributes {
		parts = append(parts, strings.TrimSuffix(attribute.Name+"="+attribute.Value, "="))
	}
	return strings.Join(append(parts, "HttpOnly"), "; ")
}
