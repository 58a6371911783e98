// Package ovnlb is the leader's part of Services. It fills each Vpc's OVN load balancers, and
// reports what is wrong with a Service as Events on it.
package ovnlb

import (
	"context"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn"
	"github.com/weftnet/weft/ovn/northbound"
	"github.com/weftnet/weft/services/service"
	"github.com/weftnet/weft/services/tracker"
)

type feature struct {
	term     *controlplane.Term
	tracker  *tracker.Tracker
	settings service.Settings
	dirty    kube.Dirty[types.NamespacedName]

	model      *network.Model
	translated map[types.NamespacedName]translatedService
	units      map[string]*northbound.Unit
}

type translatedService struct {
	frontends    []network.Frontend
	problems     problem.List
	dependencies service.Dependencies
}

// Feature returns what the leader starts for each term.
func Feature(settings service.Settings) controlplane.StartFeature {
	return func(ctx context.Context, t *controlplane.Term) (controlplane.Feature, error) {
		return start(ctx, t, settings)
	}
}

func start(ctx context.Context, t *controlplane.Term, settings service.Settings) (controlplane.Feature, error) {
	s := &feature{
		term:       t,
		tracker:    tracker.New(ctx, t.Kube.Informers),
		settings:   settings,
		translated: map[types.NamespacedName]translatedService{},
		units:      map[string]*northbound.Unit{},
	}
	s.tracker.OnChange(func(name types.NamespacedName) {
		s.dirty.Mark(name)
		t.Wake()
	})
	return s, s.tracker.CatchUp(ctx)
}

func (*feature) Claims(*controlplane.Pass) []controlplane.Claim { return nil }

func (*feature) Report(*controlplane.Pass, error) {}

func (s *feature) Translate(pass *controlplane.Pass) []*northbound.Unit {
	s.follow(pass.Model)
	for key := range s.dirty.Take() {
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
		for _, object := range s.tracker.Services.List() {
			s.dirty.Mark(service.NameOf(object))
		}
	default:
		outdated := service.Outdated(before, m)
		for key, translated := range s.translated {
			// A problem may rest on any part of the Model.
			if len(translated.problems) > 0 || outdated(translated.dependencies) {
				s.dirty.Mark(key)
			}
		}
		maps.DeleteFunc(s.units, func(vpc string, _ *northbound.Unit) bool { return !network.SameLayout(before.Vpcs[vpc], m.Vpcs[vpc]) })
	}
}

// translate refreshes one Service, and drops the Units of the VPCs where it changed.
func (s *feature) translate(pass *controlplane.Pass, key types.NamespacedName) {
	before := s.translated[key]
	var after translatedService
	delete(s.translated, key)
	if object, ok := s.tracker.Services.Get(key.Namespace, key.Name); ok {
		resolved, problems := service.Resolve(s.model, s.settings, s.tracker.Input(object, pass.Record))
		after = translatedService{resolved.Balanced(), problems, resolved.Dependencies()}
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
