package e2e

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/test/lab"
)

// owned lists what a test has created.
type owned struct {
	mu      sync.Mutex
	objects []client.Object
}

func (c *Cluster) own(obj client.Object) {
	c.owned.mu.Lock()
	defer c.owned.mu.Unlock()
	c.owned.objects = append(c.owned.objects, obj.DeepCopyObject().(client.Object))
}

// removeOwned waits for everything but namespaces, which take seconds and are in nobody's way.
func (c *Cluster) removeOwned() {
	var errs []error
	var awaited []client.Object
	for _, obj := range slices.Backward(c.owned.objects) {
		errs = append(errs, poll(func() error { return c.remove(obj) }))
		if gvk, _ := c.Client.GroupVersionKindFor(obj); gvk.Kind == "Namespace" {
			errs = append(errs, c.Client.DeleteAllOf(c.Context(), &corev1.Pod{}, client.InNamespace(obj.GetName())))
		} else {
			awaited = append(awaited, obj)
		}
	}
	errs = append(errs, poll(func() error { return c.gone(awaited...) }))
	if err := errors.Join(errs...); err != nil {
		c.T.Errorf("clean up: %v", err)
	}
}

func (c *Cluster) remove(obj client.Object) error {
	return client.IgnoreNotFound(c.Client.Delete(c.Context(), obj, client.PropagationPolicy(metav1.DeletePropagationBackground)))
}

// gone counts an object as gone once another has taken its name.
func (c *Cluster) gone(objects ...client.Object) error {
	for _, obj := range objects {
		live := obj.DeepCopyObject().(client.Object)
		if err := c.refresh(live); client.IgnoreNotFound(err) != nil {
			return err
		} else if err == nil && (obj.GetUID() == "" || live.GetUID() == obj.GetUID()) {
			return fmt.Errorf("%s still exists, with finalizers %v", c.describe(live), live.GetFinalizers())
		}
	}
	return nil
}

func (c *Cluster) refresh(obj client.Object) error {
	return c.Client.Get(c.Context(), client.ObjectKeyFromObject(obj), obj)
}

func (c *Cluster) describe(obj client.Object) string {
	gvk, _ := c.Client.GroupVersionKindFor(obj)
	return gvk.Kind + " " + strings.TrimPrefix(obj.GetNamespace()+"/"+obj.GetName(), "/")
}

// Create creates the objects, in order.
func (c *Cluster) Create(objects ...client.Object) {
	c.T.Helper()
	for _, obj := range objects {
		c.awaitPredecessor(obj)
		c.Must(c.Client.Create(c.Context(), obj))
		c.own(obj)
	}
}

// awaitPredecessor waits out an object of the same name that is being deleted,
// and reports whether one exists that is not.
func (c *Cluster) awaitPredecessor(obj client.Object) (exists bool) {
	c.T.Helper()
	c.Eventually("the name to be free", func() error {
		live := obj.DeepCopyObject().(client.Object)
		err := c.refresh(live)
		exists = err == nil
		if exists && live.GetDeletionTimestamp() != nil {
			return fmt.Errorf("%s is being deleted", c.describe(live))
		}
		return client.IgnoreNotFound(err)
	})
	return exists
}

// Delete deletes the objects and waits until they are gone.
func (c *Cluster) Delete(objects ...client.Object) {
	c.T.Helper()
	for _, obj := range objects {
		c.Must(c.remove(obj))
	}
	c.Eventually("deletion", func() error { return c.gone(objects...) })
}

// Get overwrites obj with the live object of its name.
func (c *Cluster) Get(obj client.Object) {
	c.T.Helper()
	c.Must(c.refresh(obj))
}

// Update refreshes obj, calls edit and writes the result, again if another writer came between.
func (c *Cluster) Update(obj client.Object, edit func()) {
	c.T.Helper()
	backoff := retry.DefaultRetry
	backoff.Steps = 20
	c.Must(retry.RetryOnConflict(backoff, func() error {
		if err := c.refresh(obj); err != nil {
			return err
		}
		edit()
		return c.Client.Update(c.Context(), obj)
	}))
}

// Await refreshes obj until check returns nil.
func (c *Cluster) Await(obj client.Object, check func() error) {
	c.T.Helper()
	c.Eventually(c.describe(obj), func() error {
		if err := c.refresh(obj); err != nil {
			return err
		}
		return check()
	})
}

// Apply applies YAML documents as kubectl would, and returns the objects.
// Those that name no namespace and need one go to namespace. Objects that
// existed before the test are not removed after it.
func (c *Cluster) Apply(namespace, documents string) []*unstructured.Unstructured {
	c.T.Helper()
	var objects []*unstructured.Unstructured
	for decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(documents)); ; {
		obj := new(unstructured.Unstructured)
		if err := decoder.Decode(obj); errors.Is(err, io.EOF) {
			return objects
		} else if err != nil {
			c.T.Fatalf("decode YAML: %v", err)
		}
		if len(obj.Object) > 0 {
			c.apply(namespace, obj)
			objects = append(objects, obj)
		}
	}
}

func (c *Cluster) apply(namespace string, obj *unstructured.Unstructured) {
	c.T.Helper()
	// Discovery lists a new CRD a moment after it is Established.
	var namespaced bool
	c.Eventually("the kind "+obj.GetKind(), func() (err error) {
		namespaced, err = c.Client.IsObjectNamespaced(obj)
		return err
	})
	if namespaced && obj.GetNamespace() == "" {
		obj.SetNamespace(namespace)
	}
	existed := c.awaitPredecessor(obj)
	configuration := client.ApplyConfigurationFromUnstructured(obj)
	if err := c.Client.Apply(c.Context(), configuration, client.FieldOwner("e2e"), client.ForceOwnership); err != nil {
		c.T.Fatalf("apply %s: %v", c.describe(obj), err)
	}
	if !existed {
		c.own(obj)
	}
	if obj.GetKind() == "Namespace" {
		c.awaitServiceAccount(obj.GetName())
	}
}

// Namespace creates a namespace called Name(base) and returns that name.
func (c *Cluster) Namespace(base string) string {
	c.T.Helper()
	return c.ExactNamespace(c.Name(base))
}

// ExactNamespace creates a namespace of exactly this name.
func (c *Cluster) ExactNamespace(name string) string {
	c.T.Helper()
	c.Create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
	c.awaitServiceAccount(name)
	return name
}

// The API server refuses pods until their namespace has its account.
func (c *Cluster) awaitServiceAccount(namespace string) {
	c.T.Helper()
	c.Await(&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "default"}}, func() error { return nil })
}

// Tenant is a namespace whose pods join one Subnet of a Vpc of their own.
// The namespace and the Vpc are called Name; a Subnet may not have a Vpc's name.
type Tenant struct {
	Name   string
	Vpc    *kubeovnv1.Vpc
	Subnet *kubeovnv1.Subnet
}

// Tenant creates a Tenant called Name(base) and waits until its Subnet is ready. The CIDR is "v4", "v6" or "v4,v6".
func (c *Cluster) Tenant(base, cidr string) Tenant {
	c.T.Helper()
	name := c.Name(base)
	meta := metav1.ObjectMeta{Name: name}
	t := Tenant{
		Name: name,
		Vpc:  &kubeovnv1.Vpc{ObjectMeta: meta, Spec: kubeovnv1.VpcSpec{Namespaces: []string{name}}},
		Subnet: &kubeovnv1.Subnet{
			ObjectMeta: metav1.ObjectMeta{Name: name + "-net"},
			Spec:       kubeovnv1.SubnetSpec{Vpc: name, CIDRBlock: cidr, Namespaces: []string{name}},
		},
	}
	c.Create(t.Vpc, t.Subnet)
	c.ExactNamespace(name)
	c.AwaitCondition(t.Subnet, "Ready", metav1.ConditionTrue)
	return t
}

// AwaitCondition waits for a condition in status.conditions whose message holds each of the words.
// A condition that names an older generation does not count, and an empty kind stands for any.
func (c *Cluster) AwaitCondition(obj client.Object, kind string, status metav1.ConditionStatus, words ...string) {
	c.T.Helper()
	c.Await(obj, func() error {
		conditions, err := conditionsOf(obj)
		if err != nil {
			return err
		}
		for _, cond := range conditions {
			current := cond.ObservedGeneration == 0 || cond.ObservedGeneration == obj.GetGeneration()
			if current && (kind == "" || cond.Type == kind) && cond.Status == status && containsAll(cond.Message, words) {
				return nil
			}
		}
		return fmt.Errorf("no condition %s=%s saying %q among %+v", kind, status, words, conditions)
	})
}

func conditionsOf(obj client.Object) ([]metav1.Condition, error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(obj)
	if err != nil {
		return nil, err
	}
	var typed struct {
		Status struct {
			Conditions []metav1.Condition `json:"conditions"`
		} `json:"status"`
	}
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &typed)
	return typed.Status.Conditions, err
}

// AwaitEvent waits for an Event about obj whose message holds each of the words.
func (c *Cluster) AwaitEvent(obj client.Object, words ...string) {
	c.T.Helper()
	c.Eventually("an Event about "+c.describe(obj), func() error {
		messages, err := c.events(obj)
		if err == nil && !slices.ContainsFunc(messages, func(m string) bool { return containsAll(m, words) }) {
			return fmt.Errorf("none of %q says %q", messages, words)
		}
		return err
	})
}

func (c *Cluster) events(obj client.Object) ([]string, error) {
	var events corev1.EventList
	err := c.Client.List(c.Context(), &events, client.MatchingFields{"involvedObject.uid": string(obj.GetUID())})
	var messages []string
	for _, event := range events.Items {
		messages = append(messages, event.Message)
	}
	return messages, err
}

func containsAll(text string, words []string) bool {
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}

// Kubectl runs kubectl and returns what it printed.
func (c *Cluster) Kubectl(args ...string) string {
	c.T.Helper()
	out, err := lab.Output(c.Lab.Kubectl(c.Context(), args...))
	c.Must(err)
	return out
}
