package leader

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/gentype"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
)

// createDefaults creates the default Vpc and its Subnets wherever they are missing.
func (n *networks) createDefaults() {
	vpc, subnets := n.config.DefaultObjects()
	if _, ok := n.term.Vpcs.Get("", vpc.Name); !ok {
		create(n.term, "Vpc", n.term.Kube.Vpcs(), vpc)
	}
	for _, subnet := range subnets {
		if _, ok := n.term.Subnets.Get("", subnet.Name); !ok {
			create(n.term, "Subnet", n.term.Kube.Subnets(), subnet)
		}
	}
}

func create[T kube.Object](t *controlplane.Term, kind string, client *gentype.Client[T], object T) {
	t.Write(kind+"/"+object.GetName(), func(ctx context.Context) error {
		_, err := client.Create(ctx, object, metav1.CreateOptions{FieldManager: controlplane.FieldManager})
		return err
	})
}

// updateIfChanged stores edited with one of a client's Update methods, and reports whether it differs from object.
func updateIfChanged[T kube.Object](t *controlplane.Term, kind string, update func(context.Context, T, metav1.UpdateOptions) (T, error), object, edited T) bool {
	if equality.Semantic.DeepEqual(object, edited) {
		return false
	}
	t.Write(kind+"/"+object.GetName(), func(ctx context.Context) error {
		_, err := update(ctx, edited, metav1.UpdateOptions{FieldManager: controlplane.FieldManager})
		return err
	})
	return true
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
