// Package store reads and writes the ConfigMaps through which the leader gives out plans, and nodes
// report on them. It does no I/O.
package store

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/problem"
)

// Label is on each ConfigMap that holds a plan.
const Label = "weftnet.io/egress-plan"

// Keys of those ConfigMaps. Nodes write only their own reports, and the leader the rest.
const (
	KeyGateway = "gateway"
	KeyPort    = "port"
	// keyGoodSpec holds the latest spec that had no fault.
	keyGoodSpec     = "spec"
	keyConfined     = "confined"
	keyReportPrefix = "report."
)

// GatewayKind is the kind of the objects that most plans are made from.
const GatewayKind = "VpcEgressGateway"

// Prefix starts the names of the ConfigMaps, and of the network namespaces that they describe.
const Prefix = "weft-egress-"

// Name is that of the ConfigMap for a gateway with this ID.
func Name(id string) string { return Prefix + plan.Tag(id) }

// PortName is that of the ConfigMap for a Vpc's bfdPort.
func PortName(vpc string) string { return Name("bfd@" + vpc) }

// ReportKey is the key of a node's report. It holds a hash, because a node's name can exceed the limit on a key's length.
func ReportKey(node string) string {
	return keyReportPrefix + strconv.FormatUint(plan.ReplicaID(node), 16)
}

// Document is a decoded ConfigMap. It has a gateway or a port.
type Document struct {
	Gateway  *plan.Plan
	Port     *plan.Port
	GoodSpec *kubeovnv1.VpcEgressGatewaySpec
	// Confined is true if GoodSpec had no fault as that of a confined gateway, which says nothing for it otherwise.
	Confined bool
	Reports  Reports
}

// Decode reads a ConfigMap. It skips a report or a spec that it cannot read, since both get written again.
func Decode(object *corev1.ConfigMap) (d Document, err error) {
	d.Reports = Reports{}
	for key, text := range object.Data {
		switch {
		case key == KeyGateway && err == nil:
			d.Gateway, err = plan.Decode[plan.Plan](text)
		case key == KeyPort && err == nil:
			d.Port, err = plan.Decode[plan.Port](text)
		case key == keyGoodSpec:
			if json.Unmarshal([]byte(text), &d.GoodSpec) != nil {
				d.GoodSpec = nil
			}
		case key == keyConfined:
			d.Confined = true
		case strings.HasPrefix(key, keyReportPrefix):
			if report, err := plan.Decode[plan.Report](text); err == nil {
				d.Reports[report.Node] = report
			}
		}
	}
	if err != nil {
		return Document{}, fmt.Errorf("read ConfigMap %s: %w", object.Name, err)
	}
	return d, nil
}

// Owner names the object that d was made from.
func (d Document) Owner() problem.Ref {
	if d.Port != nil {
		return problem.Ref{Kind: "Vpc", Name: d.Port.VPC}
	}
	if d.Gateway.Kind != "" {
		return problem.Ref{Kind: d.Gateway.Kind, Name: d.Gateway.Name}
	}
	if d.Gateway.Outside.ViaNode {
		return problem.Ref{Kind: "Subnet", Name: d.Gateway.Name}
	}
	if d.Gateway.Namespace == "" {
		return problem.Ref{Kind: "Vpc", Name: d.Gateway.Name}
	}
	return problem.Ref{Kind: GatewayKind, Namespace: d.Gateway.Namespace, Name: d.Gateway.Name}
}

// RunsOn reports whether d puts a namespace on node.
func (d Document) RunsOn(node string) bool {
	if d.Gateway != nil {
		_, there := d.Gateway.Replica(node)
		return there
	}
	return d.Port != nil && d.Port.Node == node
}

// Differs reports whether stored, which may be nil, lacks the content that Encode gave want.
func Differs(stored, want *corev1.ConfigMap) bool {
	return stored == nil || !maps.Equal(want.Data, stored.Data)
}

// Encode returns stored, which may be nil, with d's content. It keeps the reports of the nodes that d still uses.
func (d Document) Encode(name string, stored *corev1.ConfigMap) *corev1.ConfigMap {
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{}}
	if stored != nil {
		stored.ObjectMeta.DeepCopyInto(&object.ObjectMeta)
		for node := range d.Reports {
			if text, ok := stored.Data[ReportKey(node)]; ok && d.RunsOn(node) {
				object.Data[ReportKey(node)] = text
			}
		}
	}
	if d.Port != nil {
		metav1.SetMetaDataLabel(&object.ObjectMeta, Label, KeyPort)
		object.Data[KeyPort] = plan.Encode(d.Port)
		return object
	}
	metav1.SetMetaDataLabel(&object.ObjectMeta, Label, KeyGateway)
	object.Data[KeyGateway] = plan.Encode(d.Gateway)
	if d.GoodSpec != nil {
		text, _ := json.Marshal(d.GoodSpec) // it was decoded from JSON
		object.Data[keyGoodSpec] = string(text)
	}
	if d.Confined {
		object.Data[keyConfined] = "true"
	}
	return object
}

// SilentHops returns, for each Vpc, the next hops that its bfdPort and its external ports report as down.
// stored are the ConfigMaps with Label.
func SilentHops(stored []*corev1.ConfigMap) map[string][]netip.Addr {
	silent := map[string][]netip.Addr{}
	for _, object := range stored {
		d, _ := Decode(object) // one that cannot be read is replaced
		if vpc, hops := d.SilentHops(); len(hops) > 0 {
			silent[vpc] = append(silent[vpc], hops...)
		}
	}
	return silent
}

// SilentHops returns the next hops that d reports as down.
func (d Document) SilentHops() (vpc string, hops []netip.Addr) {
	var report *plan.Report
	switch {
	case d.Port != nil && d.Reports[d.Port.Node] == nil:
		return d.Port.VPC, d.Port.Silent
	case d.Port != nil:
		vpc, report = d.Port.VPC, d.Reports[d.Port.Node]
	case d.Gateway != nil && d.Gateway.Outside.BFD:
		vpc, report = d.Gateway.VPC, d.Reports[d.Reports.Holder(0)]
	}
	if report == nil {
		return "", nil
	}
	return vpc, report.Silent
}

// Reports holds one gateway's latest Report from each node.
type Reports map[string]*plan.Report

// Holder returns the node that last said it holds an egress IP, or "".
func (r Reports) Holder(egressIP int) (holder string) {
	for _, node := range slices.Sorted(maps.Keys(r)) {
		if slices.Contains(r[node].Held, egressIP) && (holder == "" || r[node].Time.After(r[holder].Time)) {
			holder = node
		}
	}
	return holder
}

// Broken reports whether node has a fault that will not pass by itself.
func (r Reports) Broken(node string) bool { return r[node] != nil && r[node].Fault.Lasting }
