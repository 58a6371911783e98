package upstream

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/weftnet/weft/internal/maglev"
	"github.com/weftnet/weft/l7proxy/internal/engine/budget"
	"github.com/weftnet/weft/l7proxy/internal/engine/message"
	"github.com/weftnet/weft/l7proxy/internal/engine/state"
	"github.com/weftnet/weft/l7proxy/internal/engine/table"
)

// maglevTable returns a lookup table whose slots hold indexes of members.
// It depends only on the set of endpoints, so every proxy computes the same one, unless its tenant has configured too many.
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
		// The clusters of one backend have the same members, and so share a table.
		key := fmt.Sprintf("%p|%d|%s", c.config, size, c.tenant.Namespace)
		c.maglevs[size] = state.Get(c.lease, key, func() *hashTable { return c.newHashTable(size) }).slots
	}
	return c.maglevs[size]
}

type hashTable struct {
	slots    []int32
	tenant   *budget.Tenant
	borrowed int64
}

func (c *cluster) newHashTable(size int) *hashTable {
	const slotBytes, slotsPerMember = 4, 16
	t := &hashTable{tenant: c.tenant, borrowed: slotBytes * int64(size)}
	granted := c.tenant.BorrowFrom(budget.HashTables, t.borrowed)
	if !granted {
		t.borrowed, size = 0, min(size, slotsPerMember*len(c.serving))
	}
	t.slots = c.fillMaglev(maglev.Size(size))
	return t
}

// Stop implements state.Stopper.
func (t *hashTable) Stop() { t.tenant.ReturnTo(budget.HashTables, t.borrowed) }

func (c *cluster) fillMaglev(size int) []int32 {
	keys := make([]string, len(c.members))
	backends := make([]maglev.Backend[int32], len(c.serving))
	for i, member := range c.serving {
		key := hostKey(c.members[member].Endpoint)
		keys[member] = key
		backends[i] = maglev.Backend[int32]{ID: member, OffsetHash: xxhash.Sum64String(key), SkipHash: xxhash.Sum64String("skip|" + key)}
	}
	slices.SortFunc(backends, func(a, b maglev.Backend[int32]) int { return strings.Compare(keys[a.ID], keys[b.ID]) })
	return maglev.Table(size, backends)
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
