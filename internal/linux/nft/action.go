package nft

import (
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Actions. All but Count end the chain for a packet.
var (
	Count  = Exprs{&expr.Counter{}}
	Accept = Exprs{&expr.Verdict{Kind: expr.VerdictAccept}}
	Drop   = Exprs{&expr.Verdict{Kind: expr.VerdictDrop}}
	Return = Exprs{&expr.Verdict{Kind: expr.VerdictReturn}}
	// Reject answers that the port is unreachable, in the packet's own family.
	Reject = Exprs{&expr.Reject{Type: unix.NFT_REJECT_ICMPX_UNREACH, Code: unix.NFT_REJECT_ICMPX_PORT_UNREACH}}
)

// SetMark is "meta mark set MARK".
func SetMark(mark uint32) Exprs {
	return append(store(1, native32(mark)), &expr.Meta{Key: expr.MetaKeyMARK, Register: 1, SourceRegister: true})
}

// SetPriority is "meta priority set CLASS", which chooses a packet's class in a queueing discipline.
func SetPriority(class uint32) Exprs {
	return append(store(1, native32(class)), &expr.Meta{Key: expr.MetaKeyPRIORITY, Register: 1, SourceRegister: true})
}

func store(register uint32, value []byte) Exprs {
	return Exprs{&expr.Immediate{Register: register, Data: value}}
}
