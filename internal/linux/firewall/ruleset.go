package firewall

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// ruleset reads others' nftables rules. The nftables package would fail a whole chain
// for one expression that it cannot decode, such as "ct original", and omits those it does not know.
type ruleset struct {
	*netlink.Conn
	ns netns.NsHandle
}

func dialRuleset(ns netns.NsHandle) (*ruleset, error) {
	config := &netlink.Config{}
	if ns.IsOpen() {
		config.NetNS = int(ns)
	}
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, config)
	if err != nil {
		return nil, fmt.Errorf("open nftables: %w", err)
	}
	return &ruleset{conn, ns}, nil
}

// attributes are one level of a netlink message, by type.
type attributes map[uint16][]byte

// list decodes what the kernel has encoded, which is well formed.
func list(data []byte) []netlink.Attribute {
	all, _ := netlink.UnmarshalAttributes(data)
	return all
}

func decode(data []byte) attributes {
	byType := attributes{}
	for _, a := range list(data) {
		byType[a.Type&^unix.NLA_F_NESTED] = a.Data
	}
	return byType
}

func (a attributes) text(kind uint16) string {
	text, _, _ := strings.Cut(string(a[kind]), "\x00")
	return text
}

func (r *ruleset) request(
	kind netlink.HeaderType, flags netlink.HeaderFlags, family nftables.TableFamily, body []byte,
) (replies []attributes, err error) {
	header := []byte{byte(family), unix.NFNETLINK_V0, 0, 0}
	messages, err := r.Execute(netlink.Message{
		Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | kind, Flags: netlink.Request | flags},
		Data:   append(header, body...),
	})
	for _, message := range messages {
		replies = append(replies, decode(message.Data[len(header):]))
	}
	return replies, err
}

// generation changes with every transaction, and is never 0.
func (r *ruleset) generation() (uint32, error) {
	replies, err := r.request(unix.NFT_MSG_GETGEN, 0, nftables.TableFamilyUnspecified, nil)
	if err != nil {
		return 0, fmt.Errorf("read the generation of nftables: %w", err)
	}
	return binary.BigEndian.Uint32(replies[0][unix.NFTA_GEN_ID]), nil
}

func (r *ruleset) rules(table *nftables.Table, chain string) (rules []rule, err error) {
	filter := netlink.NewAttributeEncoder()
	filter.String(unix.NFTA_RULE_TABLE, table.Name)
	filter.String(unix.NFTA_RULE_CHAIN, chain)
	body, err := filter.Encode()
	if err != nil {
		return nil, err
	}
	replies, err := r.request(unix.NFT_MSG_GETRULE, netlink.Dump, table.Family, body)
	for _, reply := range replies {
		decoded := rule{handle: binary.BigEndian.Uint64(reply[unix.NFTA_RULE_HANDLE])}
		decoded.origin = nftOrigin(byte(table.Family), reply[unix.NFTA_RULE_EXPRESSIONS])
		decoded.comment, _ = userdata.GetString(reply[unix.NFTA_RULE_USERDATA], userdata.TypeComment)
		for _, element := range list(reply[unix.NFTA_RULE_EXPRESSIONS]) {
			expression := decode(element.Data)
			decoded.addExpression(expression.text(unix.NFTA_EXPR_NAME), decode(expression[unix.NFTA_EXPR_DATA]))
		}
		rules = append(rules, decoded)
	}
	return rules, err
}

func (r *rule) addExpression(name string, data attributes) {
	switch name {
	case "counter", "log":
	case "cmp", "range", "limit":
		r.conditional = true
	case "match":
		if data.text(unix.NFTA_MATCH_NAME) == "comment" {
			r.comment = data.text(unix.NFTA_MATCH_INFO)
		} else {
			r.conditional = true
		}
	case "reject":
		r.action = denies
	case "target":
		r.action = targetAction(data.text(unix.NFTA_TARGET_NAME))
	case "immediate":
		r.addVerdict(decode(decode(data[unix.NFTA_IMMEDIATE_DATA])[unix.NFTA_DATA_VERDICT]))
	case "meta", "payload", "ct", "bitwise":
		// These load what a later expression compares, or store what an earlier one has loaded.
	default:
		r.conditional, r.action = true, modifies
	}
}

func (r *rule) addVerdict(verdict attributes) {
	r.action, r.target = modifies, verdict.text(unix.NFTA_VERDICT_CHAIN)
	code, isVerdict := verdict[unix.NFTA_VERDICT_CODE]
	if !isVerdict {
		return
	}
	switch expr.VerdictKind(int32(binary.BigEndian.Uint32(code))) {
	case expr.VerdictAccept, expr.VerdictReturn:
		r.action = leaves
	case expr.VerdictDrop:
		r.action = denies
	case expr.VerdictJump:
		r.action = jumps
	case expr.VerdictGoto:
		r.action = goesTo
	}
}
