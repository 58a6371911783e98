package check

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/weftnet/weft/bgp/bgpconf"
	"github.com/weftnet/weft/internal/manifest"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/network/bitrate"
	"github.com/weftnet/weft/internal/problem"
)

// podTemplates has the path to the pod in each kind that makes pods.
var podTemplates = map[schema.GroupKind]string{
	{Kind: "Pod"}:                        "",
	{Kind: "PodTemplate"}:                "template.",
	{Kind: "ReplicationController"}:      "spec.template.",
	{Group: "apps", Kind: "DaemonSet"}:   "spec.template.",
	{Group: "apps", Kind: "Deployment"}:  "spec.template.",
	{Group: "apps", Kind: "ReplicaSet"}:  "spec.template.",
	{Group: "apps", Kind: "StatefulSet"}: "spec.template.",
	{Group: "batch", Kind: "Job"}:        "spec.template.",
	{Group: "batch", Kind: "CronJob"}:    "spec.jobTemplate.spec.template.",
}

// workloads checks the annotations by which pods ask for a Subnet, an address or a cap.
type workloads struct {
	model      *network.Model
	namespaces map[string]network.Namespace
	owners     map[fixedAddress]problem.Ref
}

type fixedAddress struct {
	subnet  string
	address netip.Addr
}

func (r *run) checkWorkloads(model *network.Model) {
	w := workloads{model: model, namespaces: r.namespaces(), owners: make(map[fixedAddress]problem.Ref)}
	for _, object := range r.set.Objects {
		template, makesPods := podTemplates[object.GVK.GroupKind()]
		if !makesPods {
			continue
		}
		if template != "" {
			warnOfMisplacedAnnotations(object, template, r.problems.For(object.Ref()))
		}
		var annotations map[string]string
		faults := object.DecodeField(template+"metadata.annotations", &annotations)
		faults = slices.DeleteFunc(faults, func(p problem.Problem) bool { return !isOurs(p.Field) })
		var found problem.List
		request, ok := network.ParsePodRequest(annotations, found.For(object.Ref()))
		network.PodBandwidth(annotations, bitrate.Caps{}, found.For(object.Ref()))
		bgpconf.ParseScope(annotations, found.For(object.Ref()))
		w.checkProbes(object, template, request, found.For(object.Ref()))
		if len(faults)+len(found) == 0 && !slices.ContainsFunc(slices.Collect(maps.Keys(annotations)), isOurs) {
			continue
		}
		r.judge(object)
		if ok {
			w.checkRequest(object, request, found.For(object.Ref()))
		}
		for i := range found {
			found[i].Field = template + found[i].Field
		}
		r.problems = append(append(r.problems, faults...), found...)
	}
}

func isOurs(annotation string) bool {
	ours := []string{network.AnnotationPrefix, network.AnnotationIngressBandwidth, network.AnnotationEgressBandwidth}
	return slices.ContainsFunc(ours, func(key string) bool { return strings.Contains(annotation, key) })
}

func (r *run) namespaces() map[string]network.Namespace {
	namespaces := make(map[string]network.Namespace)
	for _, object := range r.set.Objects {
		if object.GVK.GroupKind() == (schema.GroupKind{Kind: "Namespace"}) {
			labels := map[string]string{"kubernetes.io/metadata.name": object.Name}
			object.DecodeField("metadata.labels", &labels) // A Namespace's faults are not Weft's to report.
			namespaces[object.Name] = network.Namespace{Name: object.Name, Labels: labels}
		}
	}
	return namespaces
}

func warnOfMisplacedAnnotations(object *manifest.Object, template string, report problem.Reporter) {
	var own, ofPods map[string]string
	object.DecodeField("metadata.annotations", &own)
	object.DecodeField(template+"metadata.annotations", &ofPods)
	for _, key := range slices.Sorted(maps.Keys(own)) {
		if isOurs(key) && ofPods[key] == "" {
			report.Warning(network.AnnotationField(key), "MisplacedAnnotation",
				"does not reach the pods; move it to %smetadata.annotations", template)
		}
	}
}

func (w workloads) checkRequest(object *manifest.Object, request network.PodRequest, report problem.Reporter) {
	addressField := network.AnnotationField(network.AnnotationIPAddress)
	if request.ByOrdinal {
		addressField = network.AnnotationField(network.AnnotationIPPool)
	}
	var replicas int
	object.DecodeField("spec.replicas", &replicas)
	if fixed := len(request.Choices); fixed > 0 && replicas > fixed {
		report.Warning(addressField, "TooFewAddresses",
			"only %d of %d replicas can start; list an address for each in %s", fixed, replicas, network.AnnotationIPPool)
	}

	placements := w.place(object.Namespace, request, report)
	if len(placements) == 0 {
		return
	}
	for _, address := range slices.Concat(request.Choices...) {
		at := slices.IndexFunc(placements, func(p network.Placement) bool {
			within, ok := p.Subnet.RangeOf(address)
			return ok && within.Hosts().Contains(address) && address != within.Gateway
		})
		if at >= 0 {
			subnet := placements[at].Subnet
			w.reserve(fixedAddress{subnet.Name, address}, object, addressField, report)
			if err := w.model.MayHold(subnet, object.Namespace, address, w.model.Vpcs[subnet.Vpc].NextHops()[address]); err != nil {
				report.Unresolved(addressField, "AddressNotAllowed", "%v", err)
			}
			continue
		}
		subnet := placements[0].Subnet
		const outside = "%s is not an address that Subnet %q (%s, gateway %s) can give a pod; "
		details := []any{address, subnet.Name, network.Join(subnet.Prefixes()), network.Join(subnet.Gateways())}
		if request.Subnet != "" {
			report.Invalid(addressField, "AddressOutsideSubnet", outside+"choose another", details...)
		} else {
			report.Unresolved(addressField, "AddressOutsideSubnet",
				outside+"choose another, unless the cluster binds the namespace to another Subnet", details...)
		}
	}
}

// place returns the Subnets that the pods may get. A refusal is only a warning
// if objects outside the input could lift it.
func (w workloads) place(namespace string, request network.PodRequest, report problem.Reporter) []network.Placement {
	ns, labelsKnown := w.namespaces[namespace]
	ns.Name = namespace
	placements, err := w.model.Place(ns, request)
	if err == nil {
		return placements
	}
	field := "metadata.annotations"
	named := w.model.Subnets[request.Subnet]
	if request.Subnet != "" {
		field = network.AnnotationField(network.AnnotationLogicalSwitch)
	}
	if request.Pool != "" && w.model.Pools[request.Pool] == nil {
		field = network.AnnotationField(network.AnnotationIPPool)
		named = nil
	}
	if named != nil && (labelsKnown || len(named.Object.Spec.NamespaceSelectors) == 0) {
		report.Invalid(field, "SubnetNotAllowed", "%v", err)
	} else {
		report.Unresolved(field, "NoSubnet", "%v", err)
	}
	return nil
}

func (w workloads) reserve(fixed fixedAddress, object *manifest.Object, field string, report problem.Reporter) {
	if owner, taken := w.owners[fixed]; taken && owner != object.Ref() {
		report.Warning(field, "AddressConflict",
			"%v also asks for %s, and only one pod can have it; choose another address", owner, fixed.address)
		return
	}
	w.owners[fixed] = object.Ref()
}
