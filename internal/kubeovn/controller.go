// Package kubeovn is what Weft knows of Kube-OVN, to take a cluster over from it: whether it still
// runs, and would fight Weft over the same objects, and how to read the addresses that it gave out.
// It reads Leases and pods from the API server, and writes nothing.
package kubeovn

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
)

// controller names Kube-OVN's Deployment, and the Lease that its leading pod renews every few seconds.
const controller = "kube-ovn-controller"

const (
	// longestLease bounds the wait for a renewal. Kube-OVN's lease lasts 30 seconds.
	longestLease = time.Minute
	// clockSkew is how far another machine's clock may be behind this one's.
	clockSkew      = 5 * time.Minute
	pollInterval   = 500 * time.Millisecond
	requestTimeout = 10 * time.Second
)

// RefuseController returns an error if it sees kube-ovn-controller renew its Lease.
// It waits for the API server, and for a Lease whose pod still exists to run out.
func RefuseController(ctx context.Context, client kubernetes.Interface, log *slog.Logger) error {
	type sighting struct{ renewed, at time.Time }
	first, lastError := map[string]sighting{}, ""
	for {
		leases, err := heldLeases(ctx, client)
		undecided := err != nil
		if undecided && err.Error() != lastError && ctx.Err() == nil {
			lastError = err.Error()
			log.Warn("waiting to learn whether Kube-OVN is running", "error", err)
		}
		for _, lease := range leases {
			seen, known := first[lease.Namespace]
			if !known {
				seen = sighting{lease.Spec.RenewTime.Time, time.Now()}
				first[lease.Namespace] = seen
				log.Info("waiting to see whether Kube-OVN renews its Lease",
					"namespace", lease.Namespace, "holder", *lease.Spec.HolderIdentity)
			}
			if !lease.Spec.RenewTime.Time.Equal(seen.renewed) {
				return fmt.Errorf("refusing to run beside Kube-OVN: its pod %[1]s/%[2]s has just renewed the Lease %[3]s; "+
					"stop it with 'kubectl --namespace %[1]s scale deployment/%[3]s --replicas=0' and follow docs/from-kube-ovn.md, "+
					"or remove Weft with 'helm uninstall' alone",
					lease.Namespace, *lease.Spec.HolderIdentity, controller)
			}
			undecided = undecided || time.Since(seen.at) < duration(lease)
		}
		if !undecided {
			return nil
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pollInterval):
		}
	}
}

func duration(lease coordinationv1.Lease) time.Duration {
	if seconds := lease.Spec.LeaseDurationSeconds; seconds != nil {
		return min(time.Duration(*seconds)*time.Second, longestLease)
	}
	return longestLease
}

// heldLeases returns the Leases of kube-ovn-controller that may be in force. Kube-OVN can be in any
// namespace, and a tenant could make a Lease of that name too, so the holder must be a pod on the host's network.
func heldLeases(ctx context.Context, client kubernetes.Interface) (held []coordinationv1.Lease, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	leases, err := client.CoordinationV1().Leases(metav1.NamespaceAll).List(ctx, named(controller))
	if err != nil {
		return nil, err
	}
	for _, lease := range leases.Items {
		holder, renewed := lease.Spec.HolderIdentity, lease.Spec.RenewTime
		if holder == nil || *holder == "" || renewed == nil || time.Since(renewed.Time) > duration(lease)+clockSkew {
			continue
		}
		// The holder may be gone, and its successor waiting for the Lease.
		for _, candidates := range []metav1.ListOptions{named(*holder), {LabelSelector: "app=" + controller}} {
			pods, err := client.CoreV1().Pods(lease.Namespace).List(ctx, candidates)
			if err != nil {
				return nil, err
			}
			runsOnHost := func(p corev1.Pod) bool { return p.Spec.HostNetwork && p.Status.Phase == corev1.PodRunning }
			if slices.ContainsFunc(pods.Items, runsOnHost) {
				held = append(held, lease)
				break
			}
		}
	}
	return held, nil
}

func named(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name).String()}
}
