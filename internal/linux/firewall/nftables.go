package firewall

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/google/nftables/xt"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/ipnet"
	"github.com/weftnet/weft/internal/linux/nft"
)

// tableOwnerFlag is NFT_TABLE_F_OWNER.
const tableOwnerFlag = 2

var familyNames = map[nftables.TableFamily]string{
	nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6", nftables.TableFamilyINet: "inet",
}

// nftTable is a table of nftables, where iptables-nft keeps its own too.
type nftTable struct {
	*nftables.Table
	ruleset *ruleset
}

func (t nftTable) String() string { return fmt.Sprint("nftables ", familyNames[t.Family], " ", t.Name) }

func (t nftTable) rules(chain string) ([]rule, error) { return t.ruleset.rules(t.Table, chain) }

// chains returns others' input and forward chains.
func (r *ruleset) chains() (found []chain, err error) {
	conn, err := nft.Open(r.ns, 0)
	if err != nil {
		return nil, err
	}
	tables, tablesErr := conn.ListTables()
	all, chainsErr := conn.ListChains()
	if err := errors.Join(tablesErr, chainsErr); err != nil {
		return nil, fmt.Errorf("list the chains of nftables: %w", err)
	}
	hooks := map[nftables.ChainHook]hook{*nftables.ChainHookInput: input, *nftables.ChainHookForward: forward}
	for _, c := range all {
		filtersIP := c.Hooknum != nil && c.Type == nftables.ChainTypeFilter && familyNames[c.Table.Family] != ""
		if !filtersIP || strings.HasPrefix(c.Table.Name, "weft-") {
			continue
		}
		hook, matters := hooks[*c.Hooknum]
		if !matters {
			continue
		}
		found = append(found, chain{
			table: nftTable{c.Table, r}, name: c.Name, hook: hook,
			ipv4: c.Table.Family != nftables.TableFamilyIPv6, ipv6: c.Table.Family != nftables.TableFamilyIPv4,
			dropPolicy: c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop,
			locked: slices.ContainsFunc(tables, func(t *nftables.Table) bool {
				return t.Family == c.Table.Family && t.Name == c.Table.Name && hasOwner(t)
			}),
		})
	}
	return found, nil
}

// hasOwner undoes the library's reading of the flags in the machine's byte order.
func hasOwner(t *nftables.Table) bool {
	return binary.BigEndian.Uint32(binary.NativeEndian.AppendUint32(nil, t.Flags))&tableOwnerFlag != 0
}

func (t nftTable) replace(name string, found chainState, openings []opening) error {
	conn, err := nft.Open(t.ruleset.ns, len(found.own)+len(openings))
	if err != nil {
		return err
	}
	chain := &nftables.Chain{Table: t.Table, Name: name}
	for _, r := range found.own {
		if err := conn.DelRule(&nftables.Rule{Table: t.Table, Chain: chain, Handle: r.handle}); err != nil {
			return err
		}
	}
	ofIptables := t.Family != nftables.TableFamilyINet && (name == "INPUT" || name == "FORWARD")
	for _, o := range openings {
		added := &nftables.Rule{
			Table: t.Table, Chain: chain, Exprs: o.expressions(t.Family, ofIptables),
			UserData: userdata.AppendString(nil, userdata.TypeComment, o.comment()),
		}
		if found.place == len(found.others) {
			conn.AddRule(added)
		} else {
			added.Position = found.others[found.place].handle
			conn.InsertRule(added)
		}
	}
	return conn.Flush()
}

// expressions keeps, in a chain of iptables, to those that iptables itself writes. Given any other, it may refuse to read the table.
func (o opening) expressions(family nftables.TableFamily, ofIptables bool) (all nft.Exprs) {
	if o.in != "" {
		all = append(all, nft.InputInterface(o.in)...)
	}
	if o.out != "" {
		all = append(all, nft.OutputInterface(o.out)...)
	}
	switch {
	case !o.destination.IsValid():
	case family == nftables.TableFamilyINet:
		all = append(all, nft.To(ipnet.Host(o.destination))...)
	default:
		all = append(all, nft.ToHostInFamily(o.destination)...)
	}
	protocol, ports := byte(unix.IPPROTO_TCP), [2]uint16{o.port, o.port}
	var match xt.InfoAny = &xt.Tcp{SrcPorts: [2]uint16{0, math.MaxUint16}, DstPorts: ports}
	if o.protocol == "udp" {
		protocol, match = unix.IPPROTO_UDP, &xt.Udp{SrcPorts: [2]uint16{0, math.MaxUint16}, DstPorts: ports}
	}
	switch {
	case o.protocol == "":
	case ofIptables:
		all = nft.All(all, nft.Protocol(protocol), nft.Exprs{&expr.Match{Name: o.protocol, Info: match}})
	default:
		all = append(all, nft.ToPort(protocol, o.port)...)
	}
	return nft.All(all, nft.Count, nft.Accept)
}
