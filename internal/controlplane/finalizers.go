package controlplane

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Finalizer keeps a Vpc while it has Subnets, and a Subnet while its addresses are held.
const Finalizer = "weftnet.io/in-use"

// releasedFinalizers includes those that objects exported from Kube-OVN carry.
var releasedFinalizers = []string{Finalizer, "kubeovn.io/kube-ovn-controller", "kube-ovn-controller"}

// SetFinalizers adds ours to a live object, and releases a deleted one that is no longer in use.
// The default objects get none: they are created again, and must not be left half deleted.
func SetFinalizers(object metav1.Object, isDefault, inUse bool) {
	finalizers := object.GetFinalizers()
	switch deleting := object.GetDeletionTimestamp() != nil; {
	case deleting && (isDefault || !inUse):
		object.SetFinalizers(slices.DeleteFunc(finalizers, func(f string) bool { return slices.Contains(releasedFinalizers, f) }))
	case !deleting && !isDefault && !slices.Contains(finalizers, Finalizer):
		object.SetFinalizers(append(finalizers, Finalizer))
	}
}

// ReleaseFinalizers lets a deleted object go that came from Kube-OVN with its finalizer, and reports whether it changed it.
func ReleaseFinalizers(object metav1.Object) bool {
	before := len(object.GetFinalizers())
	if object.GetDeletionTimestamp() != nil {
		SetFinalizers(object, false, false)
	}
	return len(object.GetFinalizers()) != before
}
