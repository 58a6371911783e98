package kube

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
)

const separator = "\x00"

// packedIP is an IP object as an informer stores it, in a fifth of the memory. Every node mirrors
// one for each pod in the cluster, and reads few of them, so a Cache unpacks one whenever it is read.
type packedIP struct {
	// labelKeys and annotationKeys are sorted and joined. Nearly all objects have the same.
	labelKeys, annotationKeys unique.Handle[string]
	// values joins the textFields, the labels' values and the annotations' values.
	values     string
	created    metav1.Time
	generation int64
}

// textFields starts with the two that GetObjectMeta reads.
func textFields(ip *kubeovnv1.IP) []*string {
	spec := &ip.Spec
	return []*string{
		&ip.Name, &ip.ResourceVersion, (*string)(&ip.UID),
		&spec.PodName, &spec.Namespace, &spec.PodType, &spec.NodeName, &spec.Subnet,
		&spec.IPAddress, &spec.V4IPAddress, &spec.V6IPAddress, &spec.MACAddress,
	}
}

// packIP reports false for an object that would lose anything, such as one with a finalizer. It clears ip's TypeMeta.
func packIP(ip *kubeovnv1.IP) (*packedIP, bool) {
	ip.TypeMeta = metav1.TypeMeta{}
	var values []string
	for _, field := range textFields(ip) {
		values = append(values, *field)
	}
	packMap := func(m map[string]string) unique.Handle[string] {
		keys := slices.Sorted(maps.Keys(m))
		for _, key := range keys {
			values = append(values, m[key])
		}
		return unique.Make(strings.Join(keys, separator))
	}
	p := &packedIP{created: ip.CreationTimestamp, generation: ip.Generation}
	p.labelKeys = packMap(ip.Labels)
	p.annotationKeys = packMap(ip.Annotations)
	p.values = strings.Join(values, separator)
	return p, reflect.DeepEqual(p.unpack(), ip)
}

func (p *packedIP) unpack() *kubeovnv1.IP {
	rest := p.values
	next := func() (value string) {
		value, rest, _ = strings.Cut(rest, separator)
		return value
	}
	unpackMap := func(keys string) map[string]string {
		if keys == "" {
			return nil
		}
		m := map[string]string{}
		for key := range strings.SplitSeq(keys, separator) {
			m[key] = next()
		}
		return m
	}
	ip := &kubeovnv1.IP{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: p.created, Generation: p.generation}}
	for _, field := range textFields(ip) {
		*field = next()
	}
	ip.Labels = unpackMap(p.labelKeys.Value())
	ip.Annotations = unpackMap(p.annotationKeys.Value())
	return ip
}

// GetObjectMeta implements metav1.ObjectMetaAccessor with the fields that an informer reads.
func (p *packedIP) GetObjectMeta() metav1.Object {
	name, rest, _ := strings.Cut(p.values, separator)
	version, _, _ := strings.Cut(rest, separator)
	return &metav1.ObjectMeta{Name: name, ResourceVersion: version}
}

// packedPod is a Pod in its wire form, which takes a fifth of the memory. The leader mirrors them all.
type packedPod struct {
	namespace, name, resourceVersion string
	encoded                          []byte
}

func (p *packedPod) unpack() *corev1.Pod {
	pod := new(corev1.Pod)
	utilruntime.Must(pod.Unmarshal(p.encoded)) // Marshal made it.
	return pod
}

// GetObjectMeta implements metav1.ObjectMetaAccessor with the fields that an informer reads.
func (p *packedPod) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: p.namespace, Name: p.name, ResourceVersion: p.resourceVersion}
}

// toStored returns the item that a shared informer stores for an object.
func toStored(object Object) any {
	switch object := object.(type) {
	case *kubeovnv1.IP:
		if packed, lossless := packIP(object); lossless {
			return packed
		}
	case *corev1.Pod:
		if encoded, err := object.Marshal(); err == nil {
			return &packedPod{object.Namespace, object.Name, object.ResourceVersion, encoded}
		}
	}
	return object
}

// fromStored returns the object that an informer's item stands for, and false for nil.
func fromStored[P Object](item any) (P, bool) {
	switch packed := item.(type) {
	case *packedIP:
		item = packed.unpack()
	case *packedPod:
		item = packed.unpack()
	}
	object, ok := item.(P)
	return object, ok
}

// Packed is one version of an object, in the form and the memory in which its informer has it.
type Packed[P Object] struct{ item any }

// Unpack returns the object, or nil for the zero Packed.
func (p Packed[P]) Unpack() P {
	object, _ := fromStored[P](p.item)
	return object
}

// metadataOf returns at least the namespace, name and resource version of an informer's item.
func metadataOf(item any) metav1.Object { return item.(metav1.ObjectMetaAccessor).GetObjectMeta() }
