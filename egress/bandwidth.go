package egress

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/bitrate"
)

func (g *gateway) resolveBandwidth() {
	if spec := g.spec.Bandwidth; spec != nil {
		g.bandwidth = bitrate.Caps{Ingress: g.rate("ingress", spec.Ingress), Egress: g.rate("egress", spec.Egress)}
	}
}

// rate reads a number as Mbit/s, and a quantity with a unit as bits a second.
func (g *gateway) rate(field string, value *intstr.IntOrString) bitrate.Rate {
	if value == nil {
		return 0
	}
	text, parse := value.String(), network.ParseMegabits
	if number := strings.TrimRight(text, "MGi"); number != text {
		if number != "" && strings.Trim(number, "0.") == "" {
			return 0
		}
		parse = network.ParseRate
	}
	rate, err := parse(text)
	if err != nil {
		g.report().Invalid("spec.bandwidth."+field, "InvalidBandwidth", "%v", err)
	}
	return rate
}
