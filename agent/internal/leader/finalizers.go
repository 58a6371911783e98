package leader

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// ReleaseFinalizers lets a deleted object go that came from Kube-OVN with its finalizer, and reports whether it changed it.
func ReleaseFinalizers(object metav1.Object) bool {
	before := len(object.GetFinalizers())
	if object.GetDeletionTimestamp() != nil {
		setFinalizers(object, false, false)
	}
	return len(object.GetFinalizers()) != before
}
