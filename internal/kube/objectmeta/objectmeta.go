// Package objectmeta compares Kubernetes objects by their metadata.
//
// It touches nothing outside the process and imports no client, so translation may use it.
package objectmeta

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// SameSpec reports whether a and b are one object, in versions that can differ only in status, labels, annotations and finalizers.
func SameSpec[P metav1.Object](a, b P) bool {
	if metav1.Object(a) == metav1.Object(b) {
		return true
	}
	sameObject := a.GetName() == b.GetName() && a.GetUID() == b.GetUID()
	sameFate := (a.GetDeletionTimestamp() == nil) == (b.GetDeletionTimestamp() == nil)
	return sameObject && a.GetGeneration() == b.GetGeneration() && sameFate
}

// OldestFirst orders objects by creation time, then by namespace, then by name.
func OldestFirst[P metav1.Object](a, b P) int {
	return cmp.Or(compareCreation(a, b), cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
}

// OldestFirstByKey orders objects by creation time, and then by "namespace/name" as one string, as Gateway API specifies.
//
// It puts the namespace a-b before a, where OldestFirst puts it after. A caller must not change from one to the other,
// because nodes on different releases have to settle a conflict alike.
func OldestFirstByKey[P metav1.Object](a, b P) int {
	if order := compareCreation(a, b); order != 0 {
		return order
	}
	if a.GetNamespace() == b.GetNamespace() {
		return cmp.Compare(a.GetName(), b.GetName())
	}
	return cmp.Compare(a.GetNamespace()+"/", b.GetNamespace()+"/")
}

func compareCreation(a, b metav1.Object) int {
	return a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time)
}
