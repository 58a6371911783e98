// Package ovnlb is the leader's part of Services. It fills each Vpc's OVN load balancers, and
// reports what is wrong with a Service as Events on it.
package ovnlb

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn"
	"github.com/weftnet/weft/ovn/northbound"
	"github.com/weftnet/weft/services/service"
)

type feature struct {
	term     *controlplane.Term
	services *kube.Cache[*corev1.Service]
	settings service.Settings
	slicesOf func(service string) []*discoveryv1.EndpointSlice
	claiming func(address string) []*corev1.Service
	// dirty holds Services, or with no name a whole namespace.
	dirty kube.Dirty[types.NamespacedName]

	model      *network.Model
	translated map[types.NamespacedName]translatedService
	units      map[string]*northbound.Unit
}

type translatedService struct {
	frontends []network.Frontend
	problems  problem.List
	basis     service.Basis
}

// Feature returns what the leader starts for each term.
func Feature(settings service.Settings) controlplane.StartFeature {
	return func(ctx context.Context, t *controlplane.Term) (controlplane.Feature, error) {
		return start(ctx, t, settings)
	}
}

func start(ctx context.Context, t *controlplane.Term, settings service.Settings) (controlplane.Feature, error) {
	endpoints := t.Kube.Informers.EndpointSlices(ctx).Where(service.IsProxiedSlice)
	s := &feature{
		term:       t,
		services:   t.Kube.Informers.Services(ctx).Where(service.IsProxied),
		settings:   settings,
		slicesOf:   endpoints.Index("service", func(s *discoveryv1.EndpointSlice) []string { return []string{service.OwnerOf(s).String()} }),
		translated: map[types.NamespacedName]translatedService{},
		units:      map[string]*northbound.Unit{},
	}
	s.claiming = s.services.Index("claim", service.Claims)
	mark := func(namespace, name string) {
		s.dirty.Mark(types.NamespacedName{Namespace: namespace, Name: name})
		t.Wake()
	}
	s.services.OnChange(func(before, after *corev1.Service) {
		object := cmp.Or(after, before)
		mark(object.Namespace, object.Name)
		for _, address := range service.ClaimsAtStake(before, after) {
			for _, rival := range s.claiming(address) {
				mark(rival.Namespace, rival.Name)
			}
		}
	})
	endpoints.OnChange(func(before, after *discoveryv1.EndpointSlice) {
		for _, slice := range []*discoveryv1.EndpointSlice{before, after} {
			if slice != nil {
				mark(slice.Namespace, slice.Labels[discoveryv1.LabelServiceName])
			}
		}
	})
	t.Namespaces.OnChange(func(before, after *corev1.Namespace) { mark(cmp.Or(after, before).Name, "") })
	return s, kube.CatchUp(ctx, s.services, endpoints)
}

func (*feature) Claims(*controlplane.Pass) []controlplane.Claim { return nil }

func (*feature) Report(*controlplane.Pass, error) {}

func (s *feature) Translate(pass *controlplane.Pass) []*northbound.Unit {
	s.follow(pass.Model)
	for key := range s.changedServices() {
		s.translate(pass, key)
	}
	var stale map[string][]network.Frontend
	units := make([]*northbound.Unit, 0, len(s.model.Vpcs))
	for name, v := range s.model.Vpcs {
		if s.units[name] == nil {
			if stale == nil {
				stale = s.frontendsWithoutUnit()
			}
			s.units[name] = ovn.TranslateBalancers(v, stale[name])
		}
		units = append(units, s.units[name])
	}
	return units
}

// follow marks the Services that a new Model affects, which at first is all, and drops the Units of the VPCs that it changed.
func (s *feature) follow(m *network.Model) {
	before := s.model
	s.model = m
	switch before {
	case m:
	case nil:
		for _, object := range s.services.List() {
			s.dirty.Mark(service.NameOf(object))
		}
	default:
		outdated := service.Outdated(before, m)
		for key, translated := range s.translated {
			// A problem may rest on any part of the Model.
			if len(translated.problems) > 0 || outdated(translated.basis) {
				s.dirty.Mark(key)
			}
		}
		maps.DeleteFunc(s.units, func(vpc string, _ *northbound.Unit) bool { return !network.SameLayout(before.Vpcs[vpc], m.Vpcs[vpc]) })
	}
}

func (s *feature) changedServices() map[types.NamespacedName]struct{} {
	keys := s.dirty.Take()
	var more []*corev1.Service
	for key := range keys {
		if key.Name == "" {
			more = append(more, s.services.InNamespace(key.Namespace)...)
		}
	}
	for _, object := range more {
		keys[service.NameOf(object)] = struct{}{}
	}
	return keys
}

// translate refreshes one Service, and drops the Units of the VPCs where it changed.
func (s *feature) translate(pass *controlplane.Pass, key types.NamespacedName) {
	before := s.translated[key]
	var after translatedService
	delete(s.translated, key)
	if object, ok := s.services.Get(key.Namespace, key.Name); ok {
		ns, _ := s.term.Namespace(key.Namespace)
		resolved, problems := service.Resolve(s.model, s.settings, service.Input{
			Service: object, Slices: s.slicesOf(key.String()), Namespace: ns, Claiming: s.claiming,
			RecordOf: func(pod string) *network.Record { return pass.Record(network.PodRecordName(key.Namespace, pod)) },
		})
		after = translatedService{resolved.Balanced(), problems, resolved.Basis()}
		s.translated[key] = after
		if !slices.Equal(before.problems, after.problems) {
			s.term.Announce(object, after.problems)
		}
	}
	if !reflect.DeepEqual(before.frontends, after.frontends) {
		for _, f := range slices.Concat(before.frontends, after.frontends) {
			delete(s.units, f.Vpc)
		}
	}
}

func (s *feature) frontendsWithoutUnit() map[string][]network.Frontend {
	byVpc := map[string][]network.Frontend{}
	for _, translated := range s.translated {
		for _, f := range translated.frontends {
			if s.units[f.Vpc] == nil {
				byVpc[f.Vpc] = append(byVpc[f.Vpc], f)
			}
		}
	}
	return byVpc
}
