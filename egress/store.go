package egress

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/egress/internal/plan"
	"github.com/weftnet/weft/internal/problem"
)

// StoreLabel is on each ConfigMap that holds a plan.
const StoreLabel = "weftnet.io/egress-plan"

// Keys of those ConfigMaps. Nodes write only their own reports, and the leader the rest.
const (
	keyGateway = "gateway"
	keyPort    = "port"
	// keyGoodSpec holds the latest spec that had no fault.
	keyGoodSpec     = "spec"
	keyReportPrefix = "report."
)

// storePrefix starts the names of the ConfigMaps, and of the network namespaces that they describe.
const storePrefix = "weft-egress-"

func storeName(id string) string { return storePrefix + plan.Tag(id) }

func portStoreName(vpc string) string { return storeName("bfd@" + vpc) }

// reportKey does not hold the node's name, which alone can be as long as a key may be.
func reportKey(node string) string {
	return keyReportPrefix + strconv.FormatUint(plan.ReplicaID(node), 16)
}

// document is a decoded ConfigMap. It has a gateway or a port.
type document struct {
	gateway  *plan.Plan
	port     *plan.Port
	goodSpec *kubeovnv1.VpcEgressGatewaySpec
	reports  reports
}

// decodeDocument passes over a report or a spec that it cannot read, since both get written again.
func decodeDocument(object *corev1.ConfigMap) (d document, err error) {
	d.reports = reports{}
	for key, text := range object.Data {
		switch {
		case key == keyGateway && err == nil:
			d.gateway, err = plan.Decode[plan.Plan](text)
		case key == keyPort && err == nil:
			d.port, err = plan.Decode[plan.Port](text)
		case key == keyGoodSpec:
			if json.Unmarshal([]byte(text), &d.goodSpec) != nil {
				d.goodSpec = nil
			}
		case strings.HasPrefix(key, keyReportPrefix):
			if report, err := plan.Decode[plan.Report](text); err == nil {
				d.reports[report.Node] = report
			}
		}
	}
	if err != nil {
		return document{}, fmt.Errorf("read ConfigMap %s: %w", object.Name, err)
	}
	return d, nil
}

// owner names the object that d was made from.
func (d document) owner() problem.Ref {
	if d.port != nil {
		return problem.Ref{Kind: "Vpc", Name: d.port.VPC}
	}
	if d.gateway.Outside.ViaNode {
		return problem.Ref{Kind: "Subnet", Name: d.gateway.Name}
	}
	if d.gateway.Namespace == "" {
		return problem.Ref{Kind: "Vpc", Name: d.gateway.Name}
	}
	return problem.Ref{Kind: gatewayKind, Namespace: d.gateway.Namespace, Name: d.gateway.Name}
}

// runsOn reports whether d puts a namespace on node.
func (d document) runsOn(node string) bool {
	if d.gateway != nil {
		_, there := d.gateway.Replica(node)
		return there
	}
	return d.port != nil && d.port.Node == node
}

// encode returns stored, which may be nil, with d's content. It keeps the reports of the nodes that d still uses.
func (d document) encode(name string, stored *corev1.ConfigMap) *corev1.ConfigMap {
	object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{}}
	if stored != nil {
		stored.ObjectMeta.DeepCopyInto(&object.ObjectMeta)
		for node := range d.reports {
			if text, ok := stored.Data[reportKey(node)]; ok && d.runsOn(node) {
				object.Data[reportKey(node)] = text
			}
		}
	}
	if d.port != nil {
		metav1.SetMetaDataLabel(&object.ObjectMeta, StoreLabel, keyPort)
		object.Data[keyPort] = plan.Encode(d.port)
		return object
	}
	metav1.SetMetaDataLabel(&object.ObjectMeta, StoreLabel, keyGateway)
	object.Data[keyGateway] = plan.Encode(d.gateway)
	if d.goodSpec != nil {
		text, _ := json.Marshal(d.goodSpec) // it was decoded from JSON
		object.Data[keyGoodSpec] = string(text)
	}
	return object
}
