package podport

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/agent/internal/datapath"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/bitrate"
	"github.com/weftnet/weft/internal/problem"
)

func bandwidthOf(pod *corev1.Pod, inForce bitrate.Caps) (bitrate.Caps, problem.List) {
	var problems problem.List
	return network.PodBandwidth(pod.Annotations, inForce, problems.For(problem.Ref{})), problems
}

// firstBandwidth refuses a cap that cannot be read, since a new sandbox has no earlier one to keep.
func firstBandwidth(pod *corev1.Pod) (bitrate.Caps, error) {
	bandwidth, problems := bandwidthOf(pod, bitrate.Caps{})
	if len(problems) > 0 {
		return bandwidth, errors.New(problems[0].Detail())
	}
	return bandwidth, nil
}

// Recap gives running pods the caps that their annotations have now. It is for one goroutine.
func (m *Manager) Recap(ctx context.Context) error {
	ports, err := m.Datapath.Ports(ctx)
	if err != nil {
		return err
	}
	portOf := map[types.UID]datapath.Port{}
	for _, port := range ports {
		portOf[types.UID(port.Version)] = port
	}
	var errs []error
	warned := map[warning]bool{}
	warn := func(pod *corev1.Pod, reason, message string) {
		w := warning{pod.UID, message}
		if !m.warned[w] {
			m.Warn(pod, reason, message)
		}
		warned[w] = true
	}
	for _, pod := range m.Cluster.AllPods() {
		port, attached := portOf[pod.UID]
		want, problems := bandwidthOf(pod, port.Bandwidth)
		if pod.Spec.HostNetwork && (want.Any() || len(problems) > 0) {
			warn(pod, reasonNotCapped, "a pod on the host network cannot be capped; remove hostNetwork or the bandwidth annotations")
		}
		if !attached {
			continue
		}
		for _, p := range problems {
			warn(pod, p.Reason, fmt.Sprintf("%s; until then the pod has %v", p.Detail(), want))
		}
		if want != port.Bandwidth {
			errs = append(errs, m.recap(ctx, port, want))
		} else if err := m.Datapath.Uncapped(port); err != nil {
			warn(pod, reasonNotCapped, err.Error())
			errs = append(errs, fmt.Errorf("cap pod %s/%s: %w", pod.Namespace, pod.Name, err))
		}
	}
	m.warned = warned
	return errors.Join(errs...)
}

const reasonNotCapped = "BandwidthNotCapped"

// warning is an Event that has been sent, and still holds.
type warning struct {
	pod     types.UID
	message string
}

func (m *Manager) recap(ctx context.Context, port datapath.Port, want bitrate.Caps) error {
	unlock, err := m.ports.lock(ctx, port.Name)
	if err != nil {
		return err
	}
	defer unlock()
	// The sandbox may have gone before the lock was ours.
	current, found, err := m.findPort(ctx, func(p datapath.Port) bool { return p.Interface == port.Interface })
	if !found {
		return err
	}
	m.Log.Info("changing a pod's bandwidth", "port", port.Name, "to", want)
	current.Bandwidth = want
	return m.Datapath.Attach(ctx, current)
}
