package check

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	nadv1 "github.com/weftnet/weft/api/nad/v1"
	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/internal/problem/suggest"
)

// absentKinds are Kube-OVN's kinds for which Weft installs no CRD.
var absentKinds = []string{"DNSNameResolver", "EvpnConf", "QoSPolicy", "RouterLBRule", "SecurityGroup", "SwitchLBRule", "Vip", "VpcDns"}

// checkLeftovers looks at what no checker took, for objects that only seem to
// be someone else's: those of Kube-OVN, and those with a slip in their type.
func (r *run) checkLeftovers() {
	scheme := runtime.NewScheme()
	utilruntime.Must(kubeovnv1.AddToScheme(scheme))
	utilruntime.Must(nadv1.AddToScheme(scheme))
	ours := scheme.KnownTypes(kubeovnv1.SchemeGroupVersion)
	maps.DeleteFunc(ours, func(kind string, t reflect.Type) bool {
		return t.PkgPath() != reflect.TypeFor[kubeovnv1.Vpc]().PkgPath() || strings.HasSuffix(kind, "List")
	})
	recordSeen := false
	for _, object := range r.set.Objects {
		// A dump has a record for each pod, and one warning says it all.
		isRecord := object.GVK == kubeovnv1.SchemeGroupVersion.WithKind("IP")
		if r.judged[object] || isRecord && recordSeen {
			continue
		}
		recordSeen = recordSeen || isRecord
		if typed, err := scheme.New(object.GVK); err == nil && object.GVK.Group != "" {
			r.checkUnused(object, typed)
		} else {
			r.checkType(object, slices.Sorted(maps.Keys(ours)))
		}
	}
}

// checkUnused checks an object that can be applied and has no checker.
func (r *run) checkUnused(object *manifest.Object, typed runtime.Object) {
	r.decode(object, typed)
	r.judge(object)
	report := r.problems.For(object.Ref())
	if _, isRecord := typed.(*kubeovnv1.IP); isRecord {
		report.Warning("kind", "NotForUsers",
			"Weft writes IP objects itself, and takes over Kube-OVN's in place, so apply none; to fix a pod's address, annotate the pod")
	} else {
		report.Unsupported("kind", "Weft stores this kind and does not act on it")
	}
}

func (r *run) checkType(object *manifest.Object, ours []string) {
	gvk := object.GVK
	report := r.problems.For(object.Ref())
	// Other groups have kinds called Subnet too, so only a near miss is taken for ours.
	nearGroup := gvk.Group == "" || suggest.Closest(gvk.Group, []string{kubeovnv1.GroupName}) != ""
	switch meant := suggest.Closest(gvk.Kind, ours); {
	case nearGroup && slices.Contains(ours, gvk.Kind):
		report.Invalid("apiVersion", "UnknownVersion", "%q has no %s; use %s", gvk.GroupVersion(), gvk.Kind, kubeovnv1.SchemeGroupVersion)
	case gvk.Group != kubeovnv1.GroupName:
	case slices.Contains(absentKinds, gvk.Kind):
		report.Unsupported("kind", "Weft does not act on %s and installs no CRD for it; leave the object out", gvk.Kind)
	case meant != "":
		report.Invalid("kind", "UnknownKind", "there is no kind %q; did you mean %q?", gvk.Kind, meant)
	default:
		report.Invalid("kind", "UnknownKind", "there is no kind %q; use one of %s", gvk.Kind, strings.Join(ours, ", "))
	}
}
