package networks

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/gentype"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/memo"
	"github.com/weftnet/weft/internal/network"
)

// createDefaults creates the default Vpc and its Subnets wherever they are missing.
func (n *Resolver) createDefaults(r *memo.Reader) {
	vpc, subnets := n.config.DefaultObjects()
	if _, ok := n.vpcs.Get(r, vpc.Name); !ok {
		create(r, n.term, "Vpc", n.term.Kube.Vpcs(), vpc)
	}
	for _, subnet := range subnets {
		if _, ok := n.subnets.Get(r, subnet.Name); !ok {
			create(r, n.term, "Subnet", n.term.Kube.Subnets(), subnet)
		}
	}
}

func create[T kube.Object](r *memo.Reader, t *controlplane.Term, kind string, client *gentype.Client[T], object T) {
	t.WriteObject(r, kind, object, func(ctx context.Context) error {
		_, err := client.Create(ctx, object, metav1.CreateOptions{FieldManager: controlplane.FieldManager})
		return err
	})
}

// completeSpec fills in what Kube-OVN writes back, which kubectl's columns and users' scripts read.
func completeSpec(object *kubeovnv1.Subnet, s *network.Subnet) {
	spec := &object.Spec
	// While an edit is refused, s does not describe the spec.
	if prefixes, err := network.ParseCIDRBlock(spec.CIDRBlock); err != nil || !slices.Equal(prefixes, s.Prefixes()) {
		return
	}
	switch {
	case len(s.Ranges) > 1:
		spec.Protocol = kubeovnv1.ProtocolDual
	case s.Ranges[0].Gateway.Is4():
		spec.Protocol = kubeovnv1.ProtocolIPv4
	default:
		spec.Protocol = kubeovnv1.ProtocolIPv6
	}
	if spec.Provider == "" {
		spec.Provider = "ovn"
	}
	if spec.Vpc == "" && s.Vpc == network.DefaultVpc {
		spec.Vpc = s.Vpc
	}
	if spec.Gateway == "" || spec.Gateway == object.Annotations[network.AnnotationDerivedGateway] {
		spec.Gateway = network.Join(s.Gateways())
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, network.AnnotationDerivedGateway, spec.Gateway)
	}
}
