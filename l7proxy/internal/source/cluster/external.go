package cluster

import (
	"context"
	"fmt"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

// metalLBAddresses is how a Service asks MetalLB for particular addresses.
const metalLBAddresses = "metallb.io/loadBalancerIPs"

// leaveToExternalBalancer turns a Gateway's Service into one that the cluster's default balancer serves.
func leaveToExternalBalancer(service *corev1.Service) {
	service.Spec.LoadBalancerClass = nil
	if addresses := service.Annotations[gatewayapi.RequestedAddressesAnnotation]; addresses != "" {
		service.Annotations[metalLBAddresses] = addresses
	}
}

// ownEndpoints gives a Service its own addresses as endpoints. With none,
// MetalLB would not announce it and kube-proxy would reject its traffic. With
// these, kube-proxy's translation changes nothing, and packets reach the proxy.
func ownEndpoints(service *corev1.Service) []*discoveryv1.EndpointSlice {
	var slices []*discoveryv1.EndpointSlice
	for _, family := range service.Spec.IPFamilies {
		slice := &discoveryv1.EndpointSlice{
			TypeMeta: metav1.TypeMeta{APIVersion: discoveryv1.SchemeGroupVersion.String(), Kind: gatewayapi.KindEndpointSlice},
			ObjectMeta: metav1.ObjectMeta{
				Namespace: service.Namespace, Name: service.Name + "-" + strings.ToLower(string(family)),
				Labels: map[string]string{discoveryv1.LabelServiceName: service.Name, discoveryv1.LabelManagedBy: gatewayapi.ManagedBy},
				OwnerReferences: []metav1.OwnerReference{
					{APIVersion: "v1", Kind: gatewayapi.KindService, Name: service.Name, UID: service.UID, Controller: new(true)},
				},
			},
			AddressType: discoveryv1.AddressType(family),
			Endpoints:   []discoveryv1.Endpoint{},
		}
		for _, ingress := range service.Status.LoadBalancer.Ingress {
			if addr, err := netip.ParseAddr(ingress.IP); err == nil && addr.Is4() == (family == corev1.IPv4Protocol) {
				slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
					Addresses: []string{addr.String()}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)},
				})
			}
		}
		for _, port := range service.Spec.Ports {
			slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: &port.Protocol, Port: &port.Port})
		}
		slices = append(slices, slice)
	}
	return slices
}

// applyOwnEndpoints writes the slices that changed or are missing, and notes each in applied.
func (t *term) applyOwnEndpoints(ctx context.Context, service *corev1.Service, applied map[problem.Ref]string) error {
	for _, slice := range ownEndpoints(service) {
		ref := problem.Ref{Kind: gatewayapi.KindEndpointSlice, Namespace: slice.Namespace, Name: slice.Name}
		body := encode(slice)
		if t.applied[ref] != string(body) || t.objects.get(ref) == nil {
			_, err := t.config.Kube.DiscoveryV1().EndpointSlices(ref.Namespace).Patch(ctx, ref.Name, types.ApplyPatchType, body,
				metav1.PatchOptions{FieldManager: fieldManager, Force: new(true)})
			if err != nil && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
				return fmt.Errorf("apply %s: %w", ref, err)
			}
		}
		applied[ref] = string(body)
	}
	return nil
}
