package gatewayapi

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/translate/policy"
)

// Use is a set of the purposes for which a Secret or a ConfigMap is read. The numbers are stored.
type Use uint8

// The purposes.
const (
	UseKeyPair Use = 1 << iota
	UseCA
	UseBody
)

// Need is a reference to a Secret or a ConfigMap that is permitted, whether or not its target exists.
type Need struct {
	Target problem.Ref
	Use    Use
}

// Excerpt is all that translation reads of one Secret or ConfigMap.
type Excerpt struct {
	Use Use
	// Tenant is the namespace of the first object that refers to it.
	Tenant string
	// Data is nil if the object does not exist.
	Data map[string][]byte
	// Incomplete means that the page is needed, and has been omitted. Data is then nil.
	Incomplete bool
}

// Excerpts are by the objects that they are taken from.
type Excerpts struct{ Of map[problem.Ref]Excerpt }

// NeedsKinds are the Kinds on which Excerpts depend.
func NeedsKinds() []Kind {
	return slices.DeleteFunc(slices.Clone(Kinds), func(k Kind) bool {
		return isRoute(k.Name) || k.Name == KindService || k.Name == KindEndpointSlice
	})
}

// Object returns the object that was last Set under a name, or nil.
func (t *Translator) Object(ref problem.Ref) *Object { return t.objects[ref] }

// Needs returns one object's references. Another controller's Gateway has none.
func (t *Translator) Needs(ref problem.Ref) []Need {
	object := t.objects[ref]
	if object == nil {
		return nil
	}
	once := &dependency{forget: func() {}}
	defer once.discard()
	return view{t, once}.needsOf(object)
}

// Excerpts covers the Needs of all objects. It returns the previous call's pointer if nothing that they depend on has changed.
func (t *Translator) Excerpts() *Excerpts {
	once := &dependency{forget: func() {}}
	defer once.discard()
	return t.excerpts.get(view{t, once}, struct{}{}, view.takeExcerpts)
}

func (v view) needsOf(object *Object) (needs []Need) {
	switch value := object.Value.(type) {
	case *gatewayv1.Gateway:
		if g := v.gateway(object.Ref); g != nil {
			needs = g.needs
		}
	case *gatewayv1.ListenerSet:
		if g := v.gateway(parentOfSet(value)); g != nil {
			if at := slices.IndexFunc(g.sets, func(set *owner) bool { return set.ref == object.Ref }); at >= 0 {
				needs = g.sets[at].needs
			}
		}
	case *gatewayv1.BackendTLSPolicy:
		needs = v.tlsPolicies.get(v, object.Ref, view.translateTLSPolicy).needs
	case *unstructured.Unstructured:
		needs = v.policyNeeds.get(v, object.Ref, view.findPolicyNeeds)
	}
	return needs
}

func (v view) findPolicyNeeds(ref problem.Ref) (needs []Need) {
	note := func(namespace, name string) *corev1.ConfigMap {
		needs = append(needs, Need{problem.Ref{Kind: KindConfigMap, Namespace: namespace, Name: name}, UseBody})
		return nil
	}
	policy.Compile([]*unstructured.Unstructured{valueOf[*unstructured.Unstructured](v.object(ref))}, policy.Env{ConfigMap: note})
	return needs
}

func (v view) takeExcerpts(struct{}) *Excerpts {
	excerpts := make(map[problem.Ref]Excerpt)
	add := func(object *Object, needs []Need) {
		for _, need := range needs {
			e, known := excerpts[need.Target]
			if !known {
				e.Tenant = object.Ref.Namespace
			}
			e.Use |= need.Use
			excerpts[need.Target] = e
		}
	}
	for _, object := range v.group(KindGateway, "", "") {
		add(object, v.needsOf(object))
		for _, set := range v.group(KindListenerSet, object.Ref.Namespace, object.Ref.Name) {
			add(set, v.needsOf(set))
		}
	}
	for _, object := range slices.Concat(v.group(KindBackendTLSPolicy, "", ""), v.group(allPolicies, "", "")) {
		add(object, v.needsOf(object))
	}
	for ref, e := range excerpts {
		if object := v.object(ref); object != nil {
			e.Incomplete = object.omittedBody != nil && e.Use&UseBody != 0
			if !e.Incomplete {
				e.Data = object.excerpt(e.Use)
			}
			excerpts[ref] = e
		}
	}
	return &Excerpts{excerpts}
}

func (o *Object) excerpt(use Use) map[string][]byte {
	data := make(map[string][]byte)
	if secret := valueOf[*corev1.Secret](o); secret != nil && use&UseKeyPair != 0 {
		data[corev1.TLSCertKey], data[corev1.TLSPrivateKeyKey] = secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey]
	}
	if bundle := o.caBundle(); use&UseCA != 0 && len(bundle) > 0 {
		data[caKey] = bundle
	}
	if configMap := valueOf[*corev1.ConfigMap](o); configMap != nil && use&UseBody != 0 {
		// The body may be the bundle over again, and the two must fit in one Secret.
		if body, ok := policy.BodyOf(configMap); ok && len(data[caKey])+len(body) <= corev1.MaxSecretSize {
			data[policy.BodyKey] = []byte(body)
		}
	}
	return data
}

func (o *Object) caBundle() []byte {
	switch source := o.Value.(type) {
	case *corev1.ConfigMap:
		return append([]byte(source.Data[caKey]), source.BinaryData[caKey]...)
	case *corev1.Secret:
		return source.Data[caKey]
	}
	return nil
}

// FromExcerpt returns an object that translates as the one from which data was taken.
func FromExcerpt(ref problem.Ref, data map[string][]byte) *Object {
	meta := metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name}
	if ref.Kind == KindSecret {
		return &Object{Ref: ref, Value: &corev1.Secret{ObjectMeta: meta, Data: data}}
	}
	configMap := &corev1.ConfigMap{ObjectMeta: meta, BinaryData: map[string][]byte{caKey: data[caKey]}}
	if body, ok := data[policy.BodyKey]; ok {
		configMap.Data = map[string]string{policy.BodyKey: string(body)}
	}
	return &Object{Ref: ref, Value: configMap}
}
