package gatewayapi

import (
	"crypto/sha256"
	"encoding/json"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/internal/manifest/crdschema"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/translate/policy"
)

// Object is one decoded input, with its defaults filled in and without what translation never reads.
type Object struct {
	Ref   problem.Ref
	Value metav1.Object
	// Problems are those that the object has whatever else exists.
	Problems problem.List
	// policyProblems are a policy's violations of its schema. They close its routes, where a refusal would lift the policy.
	policyProblems problem.List
	// sessionIdle holds each rule's sessionPersistence.idleTimeout, which the Go types have dropped.
	sessionIdle map[int]time.Duration
	// omittedBody is the digest of a ConfigMap's page that was too large to keep.
	omittedBody *[sha256.Size]byte
}

// Refusal returns the reason that the object is unusable as a whole, or nil.
func (o *Object) Refusal() *problem.Problem {
	for i := range o.Problems {
		if o.Problems[i].Class == problem.Invalid {
			return &o.Problems[i]
		}
	}
	return nil
}

// FromServer reads an object that the API server has accepted. A field that
// is unknown here must then be part of a newer CRD.
func (k Kind) FromServer(data []byte) *Object {
	if k.isPolicy() {
		object, _ := k.newObject(k.decodePolicy(data))
		return object
	}
	value := k.create()
	faults := manifest.DecodeJSON(data, "", value)
	object, c := k.newObject(value)
	for _, fault := range faults {
		switch field := fault.Field; {
		case fault.Reason != manifest.ReasonUnknownField:
			c.bad(field, "this release of Weft cannot read the object: %s", fault.Message)
		case k.Group != gatewayv1.GroupName || !strings.HasPrefix(field, "spec."):
		case isSessionIdleTimeout(field):
			object.sessionIdle = c.sessionIdleTimeouts(data)
		case k.Name == KindReferenceGrant || mayRestrictAccess(field):
			c.bad(field, "this release of Weft does not know the field, and it may restrict access; remove it or upgrade Weft")
		default:
			c.unsupported(field, "this release of Weft does not know the field, so it has no effect")
		}
	}
	return object.check(c)
}

// FromManifest reads an object from a file, or returns nil if it is not of one of the Kinds.
func FromManifest(source *manifest.Object) *Object {
	k, ok := FindKind(source.GVK.Group, source.GVK.Kind)
	if !ok {
		return nil
	}
	asJSON := func() (data json.RawMessage) {
		source.DecodeField("", &data) // Any value fits.
		return data
	}
	var value metav1.Object
	var problems problem.List
	if k.isPolicy() {
		value = k.decodePolicy(asJSON())
	} else {
		value = k.create()
		problems = source.DecodeField("", value)
	}
	value.SetName(source.Name)
	value.SetNamespace(source.Namespace)
	violations := checkFile(source, value)
	object, c := k.newObject(value)
	for _, p := range problems {
		if p.Reason == manifest.ReasonUnknownField && isSessionIdleTimeout(p.Field) {
			object.sessionIdle = c.sessionIdleTimeouts(asJSON())
		} else if !strings.HasPrefix(p.Field, "status.") {
			c.problems = append(c.problems, p)
		}
	}
	if !k.Reads(source.GVK.Version) {
		_ = c.invalid("apiVersion", "UnknownVersion", "%s has no version %q; use %s", k.Name, source.GVK.Version, k.Versions[0])
	}
	if k.isPolicy() {
		object.policyProblems = violations
	} else {
		c.problems = append(c.problems, violations...)
	}
	return object.check(c)
}

func (k Kind) newObject(value metav1.Object) (*Object, checker) {
	trim(value)
	setDefaults(value)
	ref := problem.Ref{Kind: k.Name, Namespace: value.GetNamespace(), Name: value.GetName()}
	return &Object{Ref: ref, Value: value}, checker{&report{ref: ref}}
}

func (o *Object) check(c checker) *Object {
	c.object(o.Value)
	o.Problems = crdschema.DropExplained(c.problems)
	return o
}

func isSessionIdleTimeout(field string) bool {
	return strings.HasSuffix(field, "].sessionPersistence.idleTimeout")
}

func mayRestrictAccess(field string) bool {
	for _, part := range []string{".matches[", ".tls.", ".allowedRoutes.", ".allowedListeners.", ".validation."} {
		if strings.Contains(field, part) {
			return true
		}
	}
	return false
}

func (c checker) sessionIdleTimeouts(data []byte) map[int]time.Duration {
	var route struct {
		Spec struct {
			Rules []struct {
				Session struct {
					IdleTimeout *gatewayv1.Duration `json:"idleTimeout"`
				} `json:"sessionPersistence"`
			} `json:"rules"`
		} `json:"spec"`
	}
	for _, fault := range manifest.DecodeJSON(data, "", &route) {
		if isSessionIdleTimeout(fault.Field) {
			c.bad(fault.Field, "must be a duration such as 30m")
		}
	}
	timeouts := make(map[int]time.Duration)
	for i, rule := range route.Spec.Rules {
		c.duration(index("spec.rules", i)+".sessionPersistence.idleTimeout", rule.Session.IdleTimeout)
		timeouts[i] = durationOf(rule.Session.IdleTimeout)
	}
	return timeouts
}

// maxKeptBody is the largest page that OmitLargeBody keeps.
const maxKeptBody = 16 << 10

// OmitLargeBody is for whoever holds every ConfigMap. An Excerpt that needs what it drops is Incomplete. o must not be in use yet.
func (o *Object) OmitLargeBody() {
	if configMap := valueOf[*corev1.ConfigMap](o); o.BodySize() > maxKeptBody && configMap.Data[policy.BodyKey] != configMap.Data[caKey] {
		o.omittedBody = new(sha256.Sum256([]byte(configMap.Data[policy.BodyKey])))
		delete(configMap.Data, policy.BodyKey)
	}
}

// BodySize returns the length of a ConfigMap's page, and zero for any other object.
func (o *Object) BodySize() int {
	if configMap := valueOf[*corev1.ConfigMap](o); configMap != nil {
		return len(configMap.Data[policy.BodyKey])
	}
	return 0
}

// trim drops what is never read, so that it costs no memory and a change to it costs no work.
func trim(value metav1.Object) {
	value.SetResourceVersion("")
	value.SetManagedFields(nil)
	value.SetFinalizers(nil)
	if _, ok := value.(*corev1.Service); !ok {
		value.SetAnnotations(nil)
	}
	switch o := value.(type) {
	case *gatewayv1.GatewayClass:
		o.Status = gatewayv1.GatewayClassStatus{}
	case *gatewayv1.Gateway:
		o.Status = gatewayv1.GatewayStatus{}
	case *gatewayv1.ListenerSet:
		o.Status = gatewayv1.ListenerSetStatus{}
	case *gatewayv1.HTTPRoute:
		o.TypeMeta, o.Status.Parents = metav1.TypeMeta{}, nil
	case *gatewayv1.GRPCRoute:
		o.TypeMeta, o.Status.Parents = metav1.TypeMeta{}, nil
	case *gatewayv1.TLSRoute:
		o.Status.Parents = nil
	case *gatewayv1.TCPRoute:
		o.Status.Parents = nil
	case *gatewayv1.UDPRoute:
		o.Status.Parents = nil
	case *gatewayv1.BackendTLSPolicy:
		o.Status.Ancestors = nil
	case *kubeovnv1.IP:
		trimAddress(o)
	case *corev1.Service:
		delete(o.Annotations, corev1.LastAppliedConfigAnnotation)
	case *corev1.Secret:
		trimSecret(o)
	case *corev1.ConfigMap:
		trimConfigMap(o)
	}
}

func trimConfigMap(configMap *corev1.ConfigMap) {
	body, found := policy.BodyOf(configMap)
	maps.DeleteFunc(configMap.Data, func(key, _ string) bool { return key != caKey })
	maps.DeleteFunc(configMap.BinaryData, func(key string, _ []byte) bool { return key != caKey })
	if found {
		configMap.Data[policy.BodyKey] = body
	}
}

func trimSecret(secret *corev1.Secret) {
	kept := make(map[string][]byte)
	for _, key := range []string{corev1.TLSCertKey, corev1.TLSPrivateKeyKey, caKey} {
		if text, ok := secret.StringData[key]; ok {
			kept[key] = []byte(text)
		} else if data, ok := secret.Data[key]; ok {
			kept[key] = data
		}
	}
	secret.Data, secret.StringData = kept, nil
}
