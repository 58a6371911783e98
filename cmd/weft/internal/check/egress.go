package check

import (
	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	nadv1 "github.com/weftnet/weft/api/nad/v1"
	"github.com/weftnet/weft/egress"
	"github.com/weftnet/weft/internal/network"
)

func init() { checkers = append(checkers, (*run).checkEgress) }

func (r *run) checkEgress() {
	namespaces := r.namespaces()
	r.problems = append(r.problems, egress.Check(r.network, egress.Objects{
		Namespace: func(name string) network.Namespace {
			return network.Namespace{Name: name, Labels: namespaces[name].Labels}
		},
		Gateways:         decodeAll[kubeovnv1.VpcEgressGateway](r, kubeovnv1.SchemeGroupVersion),
		Attachments:      decodeAll[nadv1.NetworkAttachmentDefinition](r, nadv1.SchemeGroupVersion),
		ProviderNetworks: decodeAll[kubeovnv1.ProviderNetwork](r, kubeovnv1.SchemeGroupVersion),
		Vlans:            decodeAll[kubeovnv1.Vlan](r, kubeovnv1.SchemeGroupVersion),
		BgpConfs:         decodeAll[kubeovnv1.BgpConf](r, kubeovnv1.SchemeGroupVersion),
		EIPs:             decodeAll[kubeovnv1.OvnEip](r, kubeovnv1.SchemeGroupVersion),
		SnatRules:        decodeAll[kubeovnv1.OvnSnatRule](r, kubeovnv1.SchemeGroupVersion),
		Fips:             decodeAll[kubeovnv1.OvnFip](r, kubeovnv1.SchemeGroupVersion),
		DnatRules:        decodeAll[kubeovnv1.OvnDnatRule](r, kubeovnv1.SchemeGroupVersion),
		NatGateways:      decodeAll[kubeovnv1.VpcNatGateway](r, kubeovnv1.SchemeGroupVersion),
		NatEIPs:          decodeAll[kubeovnv1.IptablesEIP](r, kubeovnv1.SchemeGroupVersion),
		NatFips:          decodeAll[kubeovnv1.IptablesFIPRule](r, kubeovnv1.SchemeGroupVersion),
		NatDnatRules:     decodeAll[kubeovnv1.IptablesDnatRule](r, kubeovnv1.SchemeGroupVersion),
		NatSnatRules:     decodeAll[kubeovnv1.IptablesSnatRule](r, kubeovnv1.SchemeGroupVersion),
	})...)
}
