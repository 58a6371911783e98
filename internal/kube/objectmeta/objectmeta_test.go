package objectmeta

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func object(created int64, namespace, name string) *metav1.ObjectMeta {
	return &metav1.ObjectMeta{CreationTimestamp: metav1.Unix(created, 0), Namespace: namespace, Name: name}
}

func TestSameSpec(t *testing.T) {
	for change, c := range map[string]struct {
		edit func(*metav1.ObjectMeta)
		same bool
	}{
		"labels":     {func(m *metav1.ObjectMeta) { m.Labels = map[string]string{"a": "b"} }, true},
		"name":       {func(m *metav1.ObjectMeta) { m.Name = "other" }, false},
		"UID":        {func(m *metav1.ObjectMeta) { m.UID = "other" }, false},
		"generation": {func(m *metav1.ObjectMeta) { m.Generation++ }, false},
		"deletion":   {func(m *metav1.ObjectMeta) { m.DeletionTimestamp = new(metav1.Time) }, false},
	} {
		before, after := object(1, "a", "x"), object(1, "a", "x")
		c.edit(after)
		if got := SameSpec(before, after); got != c.same {
			t.Errorf("after a change of %s, SameSpec is %t", change, got)
		}
	}
}

func TestTheOrdersDifferOnlyWhereOneNamespaceBeginsAnother(t *testing.T) {
	for name, c := range map[string]struct {
		a, b         *metav1.ObjectMeta
		plain, byKey int
	}{
		"age comes first":       {object(1, "z", "z"), object(2, "a", "a"), -1, -1},
		"then the namespace":    {object(1, "a", "z"), object(1, "b", "a"), -1, -1},
		"then the name":         {object(1, "a", "x"), object(1, "a", "x-y"), -1, -1},
		"a hyphen sorts sooner": {object(1, "a", "x"), object(1, "a-b", "x"), -1, 1},
		"the same object":       {object(1, "a", "x"), object(1, "a", "x"), 0, 0},
	} {
		if plain, byKey := OldestFirst(c.a, c.b), OldestFirstByKey(c.a, c.b); plain != c.plain || byKey != c.byKey {
			t.Errorf("%s: got %d and %d by key, want %d and %d", name, plain, byKey, c.plain, c.byKey)
		}
	}
}
