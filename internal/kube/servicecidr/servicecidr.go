// Package servicecidr learns the ranges of ClusterIPs from the cluster's ServiceCIDR objects,
// so that a flag which says otherwise does no harm. Kubernetes serves them from 1.33. It only reads the API server.
package servicecidr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
)

// primaryName is the object that the API server makes from its own flag.
const primaryName = "kubernetes"

const requestTimeout = 10 * time.Second

// List waits for the API server. It returns none if that has no such API, or does not let this account read it.
func List(ctx context.Context, client *kube.Client, log *slog.Logger) (objects []*networkingv1.ServiceCIDR, err error) {
	err = wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		var failure error
		objects, failure = list(ctx, client)
		if apierrors.IsNotFound(failure) || apierrors.IsForbidden(failure) {
			log.Info("the cluster does not tell its Service ranges, so --service-cidr must be right", "reason", failure)
			return true, nil
		}
		return failure == nil, nil
	})
	return objects, err
}

func list(ctx context.Context, client *kube.Client) (objects []*networkingv1.ServiceCIDR, _ error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	all, err := client.NetworkingV1().ServiceCIDRs().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for i := range all.Items {
		objects = append(objects, &all.Items[i])
	}
	return objects, nil
}

// Primary returns the API server's own range in the form of a flag, or else the fallback. It is
// for a process whose flags clash with one another, perhaps only because --service-cidr is wrong.
func Primary(ctx context.Context, kubeconfig, fallback string) string {
	client, err := kube.Connect(kubeconfig)
	if err != nil {
		return fallback
	}
	objects, _ := list(ctx, client) // The caller reports the clash.
	at := slices.IndexFunc(objects, func(o *networkingv1.ServiceCIDR) bool { return o.Name == primaryName })
	if at < 0 {
		return fallback
	}
	return network.Join(prefixes(objects[at]))
}

func prefixes(object *networkingv1.ServiceCIDR) (all []netip.Prefix) {
	for _, text := range object.Spec.CIDRs {
		if prefix, err := netip.ParsePrefix(text); err == nil {
			all = append(all, prefix.Masked())
		}
	}
	return all
}

// Adopt returns the configuration with the objects' ranges for its own: IPv4 first, and in each family the API server's first.
// It leaves out a family that is not in use. It also leaves out, and names in the error, a range that pods or nodes
// have addresses in, since adopting it would take their network away.
func Adopt(config network.Config, objects []*networkingv1.ServiceCIDR, subnets []*kubeovnv1.Subnet) (_ network.Config, clashes error) {
	objects = slices.Clone(objects)
	rank := func(o *networkingv1.ServiceCIDR) string {
		if o.Name == primaryName {
			return ""
		}
		return o.Name
	}
	slices.SortFunc(objects, func(a, b *networkingv1.ServiceCIDR) int { return cmp.Compare(rank(a), rank(b)) })
	var adopted, refused []netip.Prefix
	for _, object := range objects {
		for _, prefix := range prefixes(object) {
			_, familyInUse := network.OfFamily(slices.Concat(config.PodCIDR, config.ServiceCIDR), prefix.Addr())
			if !familyInUse || slices.Contains(adopted, prefix) {
				continue
			}
			if other := overlapWith(prefix, config, subnets); other != "" {
				refused = append(refused, prefix)
				clashes = errors.Join(clashes, fmt.Errorf("%s of ServiceCIDR %s overlaps %s, so its Services may be out of reach; "+
					"give one of the two another range", prefix, object.Name, other))
				continue
			}
			adopted = append(adopted, prefix)
		}
	}
	if len(adopted)+len(refused) == 0 {
		return config, nil
	}
	// Node ports need a range in their family.
	for _, prefix := range refused {
		_, served := network.OfFamily(adopted, prefix.Addr())
		if flag, given := network.OfFamily(config.ServiceCIDR, prefix.Addr()); given && !served {
			adopted = append(adopted, flag)
		}
	}
	slices.SortStableFunc(adopted, func(a, b netip.Prefix) int { return cmp.Compare(a.Addr().BitLen(), b.Addr().BitLen()) })
	config.ServiceCIDR = adopted
	return config, clashes
}

// overlapWith names a range or a Subnet in use that overlaps the prefix, or returns "".
func overlapWith(prefix netip.Prefix, config network.Config, subnets []*kubeovnv1.Subnet) string {
	for _, own := range []struct {
		value  string
		ranges []netip.Prefix
	}{{"podCIDR", config.PodCIDR}, {"joinCIDR", config.JoinCIDR}, {"reservedCIDR", config.Reserved}} {
		if at := slices.IndexFunc(own.ranges, prefix.Overlaps); at >= 0 {
			return fmt.Sprintf("%s of the chart's network.%s", own.ranges[at], own.value)
		}
	}
	for _, subnet := range subnets {
		vpc, block := subnet.Spec.Vpc, subnet.Spec.CIDRBlock
		if applied := subnet.Status.Applied; applied != nil {
			vpc, block = applied.Vpc, applied.CIDRBlock
		}
		ranges, _ := network.ParseCIDRBlock(block) // One that cannot be read has no addresses.
		at := slices.IndexFunc(ranges, prefix.Overlaps)
		if at >= 0 && network.InUse(subnet) && cmp.Or(vpc, network.DefaultVpc) == network.DefaultVpc {
			return fmt.Sprintf("%s of Subnet %s", ranges[at], subnet.Name)
		}
	}
	return ""
}
