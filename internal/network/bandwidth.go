package network

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/weftnet/weft/internal/network/bitrate"
	"github.com/weftnet/weft/internal/problem"
)

// The annotations that cap a pod's bandwidth. Kubernetes' hold a quantity, and Kube-OVN's a number of Mbit/s.
const (
	AnnotationIngressBandwidth = "kubernetes.io/ingress-bandwidth"
	AnnotationEgressBandwidth  = "kubernetes.io/egress-bandwidth"
	AnnotationIngressRate      = AnnotationPrefix + "ingress_rate"
	AnnotationEgressRate       = AnnotationPrefix + "egress_rate"
)

// The bounds are those that container runtimes put on Kubernetes' annotations.
const (
	leastRate bitrate.Rate = 1e3
	mostRate  bitrate.Rate = 1e15
)

// modestQuantity keeps out numbers that take long to compare, such as 1e999999999.
var modestQuantity = regexp.MustCompile(`^\+?[0-9.]{1,24}([a-zA-Z]{0,2}|[eE]\+?[0-9]{1,2})$`)

// ParseRate reads a quantity of bits a second, such as 10M.
func ParseRate(text string) (bitrate.Rate, error) {
	if modestQuantity.MatchString(text) {
		q, err := resource.ParseQuantity(text)
		if err == nil && q.CmpInt64(int64(leastRate)) >= 0 && q.CmpInt64(int64(mostRate)) <= 0 {
			return bitrate.Rate(q.Value()), nil
		}
	}
	return 0, fmt.Errorf("%.40q is not a rate from 1k to 1P; give bits a second, such as 10M", text)
}

// ParseMegabits reads a whole number of Mbit/s.
func ParseMegabits(text string) (bitrate.Rate, error) {
	megabits, err := strconv.ParseUint(text, 10, 64)
	if err != nil || bitrate.Rate(megabits) > mostRate/bitrate.Megabit {
		return 0, fmt.Errorf("%.40q is not a whole number of Mbit/s up to %d; give one such as 10, or 0 for no cap",
			text, mostRate/bitrate.Megabit)
	}
	return bitrate.Rate(megabits) * bitrate.Megabit, nil
}

// PodBandwidth reads a pod's caps. Of two for one direction the lower holds. A direction with an
// annotation that cannot be read gets no more than it has inForce.
func PodBandwidth(annotations map[string]string, inForce bitrate.Caps, report problem.Reporter) bitrate.Caps {
	read := func(key string, parse func(string) (bitrate.Rate, error), kept bitrate.Rate) bitrate.Rate {
		text := strings.TrimSpace(annotations[key])
		if text == "" {
			return 0
		}
		rate, err := parse(text)
		if err != nil {
			report.Invalid(AnnotationField(key), "InvalidBandwidth", "%v", err)
			return kept
		}
		return rate
	}
	direction := func(quantity, megabits string, kept bitrate.Rate) bitrate.Rate {
		a, b := read(quantity, ParseRate, kept), read(megabits, ParseMegabits, kept)
		return min(cmp.Or(a, b), cmp.Or(b, a))
	}
	return bitrate.Caps{
		Ingress: direction(AnnotationIngressBandwidth, AnnotationIngressRate, inForce.Ingress),
		Egress:  direction(AnnotationEgressBandwidth, AnnotationEgressRate, inForce.Egress),
	}
}
