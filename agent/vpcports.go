package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/vishvananda/netns"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/weftnet/weft/agent/internal/nodegateway"
	"github.com/weftnet/weft/agent/internal/vpcport"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
)

func startVPCPorts(ctx context.Context, n *node) error {
	ports := vpcport.New(vpcport.Config{
		NodeNS: netns.None(), NamespacePrefix: agentapi.VPCNamespacePrefix, Datapath: n.datapath, Now: time.Now,
		Model:   func() *network.Model { model, _ := n.view.Model(); return model },
		Join:    func() (*network.Record, error) { return n.view.Record(network.NodeRecordName(n.config.NodeName)) },
		Publish: n.requestVPCPorts,
	})
	n.vpcPorts = ports
	wake := kube.NewTrigger()
	n.view.NotifyModel(wake.Fire)
	n.checks.Advise("VPC ports", n.reconcile(ctx, "VPC ports", wake, ports.Sync))
	agentapi.Handle(n.api, "POST /v1/vpc-ports", func(r *http.Request) (agentapi.VPCPort, error) {
		request, err := agentapi.Decode[agentapi.VPCPortRequest](r)
		if err != nil {
			return agentapi.VPCPort{}, err
		}
		return ports.Ensure(r.Context(), request.Vpc)
	})
	startProbes(ctx, n, ports)
	return nil
}

func startProbes(ctx context.Context, n *node, ports *vpcport.Ports) {
	events := record.NewBroadcaster(record.WithContext(ctx))
	events.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: n.kube.CoreV1().Events("")})
	recorder := events.NewRecorder(kube.Scheme, corev1.EventSource{Component: "weft", Host: n.config.NodeName})
	var controlPlane []netip.Addr
	for _, database := range nodegateway.DatabaseEndpoints(n.config.Northbound + "," + n.config.Southbound) {
		controlPlane = append(controlPlane, database.Addr())
	}
	if server, err := netip.ParseAddr(n.kube.CoreV1().RESTClient().Get().URL().Hostname()); err == nil {
		controlPlane = append(controlPlane, server)
	}
	probes := vpcport.NewProbes(vpcport.ProbeConfig{
		Ports: ports, Cluster: n.view, ControlPlane: controlPlane,
		Warn: func(pod *corev1.Pod, reason, message string) {
			recorder.Event(pod, corev1.EventTypeWarning, reason, message)
		},
	})
	wake := kube.NewTrigger()
	n.view.Pods.Notify(wake.Fire)
	n.view.NotifyModel(wake.Fire)
	n.checks.Advise("probes in VPCs", n.reconcile(ctx, "probes in VPCs", wake, probes.Sync))
	n.podReadiness = append(n.podReadiness, probes.Admit)
}

func (n *node) requestVPCPorts(ctx context.Context, vpcs []string) error {
	if object, found := n.view.Node.Get("", n.config.NodeName); !found || slices.Equal(vpcport.Requested(object), vpcs) {
		return nil
	}
	var value *string // null removes the annotation.
	if len(vpcs) > 0 {
		value = new(strings.Join(vpcs, ","))
	}
	patch, err := json.Marshal(map[string]map[string]map[string]*string{"metadata": {"annotations": {vpcport.Annotation: value}}})
	if err == nil {
		_, err = n.kube.CoreV1().Nodes().Patch(ctx, n.config.NodeName, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	if err != nil {
		return fmt.Errorf("annotate the Node: %w", err)
	}
	return nil
}
