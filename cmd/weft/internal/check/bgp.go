package check

import (
	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/bgp/bgpconf"
)

func init() { checkers = append(checkers, checkBGP) }

func checkBGP(r *run) {
	for _, conf := range decodeAll[kubeovnv1.BgpConf](r, kubeovnv1.SchemeGroupVersion) {
		_, problems := bgpconf.Parse(conf)
		r.problems = append(r.problems, problems...)
	}
	for _, subnet := range r.network.SortedSubnets() {
		bgpconf.SubnetScope(subnet, subnet.Object.Annotations, &r.problems)
	}
}
