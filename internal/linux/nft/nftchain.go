// Package nft keeps an nftables table of one chain equal to a wanted list of rules.
package nft

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Chain is the one base chain of a table in the inet family, which serves IPv4 and IPv6.
type Chain struct {
	Table, Name string
	Type        nftables.ChainType
	Hook        *nftables.ChainHook
	Priority    nftables.ChainPriority
}

// Rule is identified by its comment, which must change whenever its expressions do.
type Rule struct {
	comment string
	exprs   []expr.Any
}

// NewRule joins matches and an action.
func NewRule(comment string, parts ...[]expr.Any) Rule { return Rule{comment, slices.Concat(parts...)} }

// Do wraps an action for NewRule.
func Do(action expr.Any) []expr.Any { return []expr.Any{action} }

// Meta matches one of a packet's properties.
func Meta(key expr.MetaKey, value ...byte) []expr.Any {
	return []expr.Any{&expr.Meta{Key: key, Register: 1}, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: value}}
}

// Interface matches the name of the input or the output interface.
func Interface(key expr.MetaKey, name string) []expr.Any { return Meta(key, []byte(name+"\x00")...) }

// The addresses' offsets in each family's header.
const sourceV4, destinationV4, sourceV6, destinationV6 = 12, 16, 8, 24

// From matches the source address.
func From(prefix netip.Prefix) []expr.Any { return address(prefix, sourceV4, sourceV6) }

// To matches the destination address.
func To(prefix netip.Prefix) []expr.Any { return address(prefix, destinationV4, destinationV6) }

// ToHostInFamily matches one destination address, in a table of that address's family alone.
func ToHostInFamily(addr netip.Addr) []expr.Any {
	load := &expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: destinationV4, Len: uint32(addr.BitLen() / 8)}
	if addr.Is6() {
		load.Offset = destinationV6
	}
	return []expr.Any{load, &expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: addr.AsSlice()}}
}

// ToPort matches a transport protocol and its destination port.
func ToPort(protocol byte, port uint16) []expr.Any {
	return append(Meta(expr.MetaKeyL4PROTO, protocol),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binary.BigEndian.AppendUint16(nil, port)})
}

func address(prefix netip.Prefix, offsetV4, offsetV6 uint32) []expr.Any {
	family, offset := byte(unix.NFPROTO_IPV4), offsetV4
	if prefix.Addr().Is6() {
		family, offset = unix.NFPROTO_IPV6, offsetV6
	}
	bits := prefix.Addr().BitLen()
	size := uint32(bits / 8)
	return append(Meta(expr.MetaKeyNFPROTO, family),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: size},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: size, Mask: net.CIDRMask(prefix.Bits(), bits), Xor: make([]byte, size)},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: prefix.Masked().Addr().AsSlice()})
}

// Open returns a connection to the nftables of ns, with room for a transaction of so many rules.
func Open(ns netns.NsHandle, rules int) (*nftables.Conn, error) {
	options := []nftables.ConnOption{nftables.WithSockOptions(func(conn *netlink.Conn) error {
		// A transaction, and then an echo of each rule, must fit in the buffers whole.
		size := 1<<18 + rules<<13
		return errors.Join(conn.SetReadBuffer(size), conn.SetWriteBuffer(size))
	})}
	if ns.IsOpen() {
		options = append(options, nftables.WithNetNSFd(int(ns)))
	}
	conn, err := nftables.New(options...)
	if err != nil {
		return nil, fmt.Errorf("open nftables: %w", err)
	}
	return conn, nil
}

// Sync replaces the rules in one transaction, unless they are the wanted ones already. With no rules it removes the table.
func (c Chain) Sync(ns netns.NsHandle, want []Rule) error {
	conn, err := Open(ns, len(want))
	if err != nil {
		return err
	}
	table := &nftables.Table{Family: nftables.TableFamilyINet, Name: c.Table}
	chain := &nftables.Chain{Table: table, Name: c.Name, Type: c.Type, Hooknum: c.Hook, Priority: &c.Priority}
	if have, err := conn.GetRules(table, chain); err == nil && slices.EqualFunc(have, want, sameRule) {
		return nil
	}
	conn.AddTable(table)
	if len(want) == 0 {
		conn.DelTable(table)
	} else {
		conn.AddChain(chain)
		conn.FlushChain(chain)
	}
	for _, r := range want {
		conn.AddRule(&nftables.Rule{
			Table: table, Chain: chain, Exprs: r.exprs, UserData: userdata.AppendString(nil, userdata.TypeComment, r.comment),
		})
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("write nftables table inet %s: %w", c.Table, err)
	}
	return nil
}

func sameRule(have *nftables.Rule, want Rule) bool {
	comment, _ := userdata.GetString(have.UserData, userdata.TypeComment)
	return comment == want.comment
}
