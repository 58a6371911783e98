package network_test

import (
	"testing"

	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/bitrate"
	"github.com/weftnet/weft/internal/problem"
)

func TestPodBandwidth(t *testing.T) {
	t.Parallel()
	const inForce = 7e6
	for _, each := range []struct {
		quantity, megabits string
		want               bitrate.Rate
		problems           int
	}{
		{"", "", 0, 0},
		{"10M", "", 10e6, 0},
		{"1.5Mi", "", 3 << 19, 0},
		{"1e6", "0", 1e6, 0},
		{"", " 20 ", 20e6, 0},
		{"10M", "5", 5e6, 0},
		{"1k", "5", 1e3, 0},
		{"10Mbit", "", inForce, 1},
		{"10m", "", inForce, 1},
		{"10", "100", inForce, 1},
		{"2P", "2", 2e6, 1},
		{"1e999999999", "-1", inForce, 2},
		{"-1M", "1.5", inForce, 2},
		{"0", "18446744073710", inForce, 2},
	} {
		var problems problem.List
		got := network.PodBandwidth(map[string]string{
			network.AnnotationIngressBandwidth: each.quantity, network.AnnotationIngressRate: each.megabits,
		}, bitrate.Caps{Ingress: inForce, Egress: 1e6}, problems.For(problem.Ref{}))
		if got != (bitrate.Caps{Ingress: each.want}) || len(problems) != each.problems {
			t.Errorf("%+v gives %v and %v", each, got, problems)
		}
	}
}
