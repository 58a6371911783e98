package nodegateway

import (
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/agent/internal/nftchain"
)

// masqueradeChain comes after kube-proxy's, since the first to translate a connection wins.
var masqueradeChain = nftchain.Chain{
	Table: "weft-gateway", Name: "postrouting",
	Type: nftables.ChainTypeNAT, Hook: nftables.ChainHookPostrouting, Priority: *nftables.ChainPriorityNATSource + 5,
}

// masqueradeRules returns:
//
//	iifname "ovn0" oifname "ovn0" masquerade
//	oifname "ovn0" return
//	ip saddr 10.16.0.0/16 masquerade
func masqueradeRules(networks []Network) []nftchain.Rule {
	fromPods, toPods := onGateway(expr.MetaKeyIIFNAME), onGateway(expr.MetaKeyOIFNAME)
	// A pod that calls a hostPort or NodePort is sent back to a pod, whose reply must come this way too.
	rules := append(nftchain.Masquerade("hairpin", slices.Concat(fromPods, toPods)),
		nftchain.NewRule("to pods", toPods, nftchain.Do(&expr.Verdict{Kind: expr.VerdictReturn})))
	for _, n := range networks {
		switch name := "natOutgoing " + n.Prefix.String(); {
		case n.Masquerade && n.Source.IsValid():
			rules = append(rules, nftchain.MasqueradeAs(name, nftchain.From(n.Prefix), n.Source)...)
		case n.Masquerade:
			rules = append(rules, nftchain.Masquerade(name, nftchain.From(n.Prefix))...)
		}
	}
	return rules
}

// onGateway matches packets whose input or output interface is ovn0.
func onGateway(key expr.MetaKey) []expr.Any {
	name := make([]byte, unix.IFNAMSIZ)
	copy(name, Interface)
	return nftchain.Meta(key, name...)
}
