package podport

import (
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/weftnet/weft/internal/linux/shaper/shapertest"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/bitrate"
)

func TestAnnotationsCapAPod(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var events []string
	r.Warn = func(_ *corev1.Pod, reason, message string) { events = append(events, reason+" "+message) }
	peer, s := r.start(t, 2), r.schedule(t, 3)
	expect := func(want bitrate.Caps) {
		t.Helper()
		got, err := r.Datapath.QueuedBandwidth(s.request.HostInterface())
		check(t, err)
		if got != want {
			t.Fatalf("with %v the pod has %v, want %v", s.pod.Annotations, got, want)
		}
	}

	s.pod.Annotations[network.AnnotationEgressRate] = "4M"
	_, err := r.Add(t.Context(), s.request)
	wantError(t, err, `metadata.annotations[ovn.kubernetes.io/egress_rate]: "4M" is not a whole number of Mbit/s`)
	r.wantTraces(t, s, "")

	s.pod.Annotations[network.AnnotationEgressRate] = "4"
	_, err = r.Add(t.Context(), s.request)
	check(t, err)
	flow := shapertest.Flow{Kind: shapertest.TCP, Client: s.NS, Server: peer.NS, To: netip.AddrPortFrom(peer.record.Addrs()[0], 0)}
	flow.ExpectHeld(t, 4e6)

	s.pod.Annotations = map[string]string{network.AnnotationEgressRate: "four", network.AnnotationIngressBandwidth: "2M"}
	for range 2 {
		check(t, r.Recap(t.Context()))
	}
	expect(bitrate.Caps{Ingress: 2e6, Egress: 4e6})
	if len(events) != 1 || !strings.HasPrefix(events[0], "InvalidBandwidth metadata.annotations[ovn.kubernetes.io/egress_rate]") {
		t.Errorf("the Events are %q", events)
	}

	s.pod.Annotations = nil
	check(t, r.Recap(t.Context()))
	expect(bitrate.Caps{})
	wantDelivery(t, s, peer)
}
