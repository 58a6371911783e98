package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

// syncServices gives each Gateway its Service, and removes those of Gateways that are gone or no longer ours.
func (t *term) syncServices(ctx context.Context, result *gatewayapi.Result) error {
	existing := make(map[problem.Ref]*corev1.Service)
	for _, e := range t.objects.kind(gatewayapi.KindService).list() {
		service, _ := e.object.Value.(*corev1.Service)
		if madeForGateway(service) {
			existing[e.object.Ref] = service
		}
	}
	var errs []error
	applied := make(map[problem.Ref]string)
	for _, want := range result.Services() {
		ref := problem.Ref{Kind: gatewayapi.KindService, Namespace: want.Namespace, Name: want.Name}
		if t.config.ExternalBalancer {
			leaveToExternalBalancer(want)
		}
		have := existing[ref]
		body := encode(want)
		if have != nil && (have.Spec.LoadBalancerClass == nil) != (want.Spec.LoadBalancerClass == nil) {
			// The class cannot be edited, so the Service is deleted below and then made anew.
			continue
		}
		delete(existing, ref)
		if have != nil && t.config.ExternalBalancer {
			errs = append(errs, t.applyOwnEndpoints(ctx, have, applied))
		}
		if len(want.Spec.Ports) > 0 && (t.applied[ref] != string(body) || drifted(have, want)) {
			if err := t.applyService(ctx, ref, body); err != nil {
				// A quota or a bad label is for the Gateway's owner to mend, who cannot read this log.
				owner := want.OwnerReferences[0]
				gateway := &corev1.ObjectReference{
					APIVersion: owner.APIVersion, Kind: owner.Kind, Namespace: ref.Namespace, Name: owner.Name, UID: owner.UID,
				}
				t.events.Event(gateway, corev1.EventTypeWarning, "ServiceRefused", err.Error())
				errs = append(errs, err)
				continue
			}
		}
		applied[ref] = string(body)
	}
	t.applied = applied
	for ref, service := range existing {
		if service.DeletionTimestamp != nil {
			continue
		}
		sameUID := metav1.NewPreconditionDeleteOptions(string(service.UID))
		err := t.config.Kube.CoreV1().Services(ref.Namespace).Delete(ctx, ref.Name, *sameUID)
		if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			errs = append(errs, fmt.Errorf("delete %s: %w", ref, err))
		}
	}
	return errors.Join(errs...)
}

func madeForGateway(service *corev1.Service) bool {
	owner := metav1.GetControllerOfNoCopy(service)
	return owner != nil && owner.Kind == gatewayapi.KindGateway && service.Labels[gatewayapi.ManagedByLabel] == gatewayapi.ManagedBy
}

func (t *term) applyService(ctx context.Context, ref problem.Ref, body []byte) error {
	_, err := t.config.Kube.CoreV1().Services(ref.Namespace).Patch(ctx, ref.Name, types.ApplyPatchType, body,
		metav1.PatchOptions{FieldManager: fieldManager, Force: new(true)})
	if err != nil && !apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return fmt.Errorf("apply %s: %w", ref, err)
	}
	return nil
}

// drifted reports whether have lacks something that want sets.
func drifted(have, want *corev1.Service) bool {
	if have == nil || have.Spec.Type != want.Spec.Type {
		return true
	}
	for _, wanted := range want.Spec.Ports {
		same := func(p corev1.ServicePort) bool { return p.Port == wanted.Port && p.Protocol == wanted.Protocol }
		if !slices.ContainsFunc(have.Spec.Ports, same) {
			return true
		}
	}
	return !hasAll(have.Labels, want.Labels) || !hasAll(have.Annotations, want.Annotations)
}

func hasAll(have, want map[string]string) bool {
	for key, value := range want {
		if got, ok := have[key]; !ok || got != value {
			return false
		}
	}
	return true
}
