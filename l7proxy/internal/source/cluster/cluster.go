// Package cluster feeds the proxy from the Kubernetes API, on every node, and
// on one elected node writes the statuses and the Gateways' Services. Copy is the
// leader's part. The package touches only the API server, with one informer for each resource.
//
// Nothing is translated before every kind has been listed once, and losing the
// API server afterwards leaves the last table in force.
package cluster

import (
	"cmp"
	"context"
	"log/slog"
	"reflect"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/kube/objectmeta"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/l7proxy/internal/translate/gatewayapi"
)

// Config says which cluster to follow, and as whom.
type Config struct {
	Kube *kube.Client
	// Namespace holds the writer's Lease and the session key.
	Namespace   string
	NodeName    string
	Controllers []string
	// SecretNamespaces is empty for Copy to read the Secrets of all.
	SecretNamespaces []string
	// ExternalBalancer leaves Gateways' addresses to another balancer.
	ExternalBalancer bool
	Network          network.Config
	Log              *slog.Logger
}

// Source follows a cluster. Only one goroutine at a time may call Translate.
type Source struct {
	config     Config
	api        rest.Interface
	translator *gatewayapi.Translator
	objects    *objectCache
	writer     *writer
	holds      *holds
	kinds      []gatewayapi.Kind
	// readsOriginals is for the leader. Proxies read its copies of Secrets and ConfigMaps.
	readsOriginals bool
	// fetched are the ConfigMaps that the translator has with their large pages.
	fetched map[problem.Ref]bool

	vpcs            *kube.Cache[*kubeovnv1.Vpc]
	subnets         *kube.Cache[*kubeovnv1.Subnet]
	networksChanged kube.Trigger
	// ranges, if set, replaces the Config's.
	ranges   atomic.Pointer[network.Config]
	networks *network.Model
}

// Open starts the watches, which last until ctx ends, and returns once each holds its first listing.
func Open(ctx context.Context, config Config, translator *gatewayapi.Translator) (*Source, error) {
	s, err := newSource(config, translator, append(slices.Clip(gatewayapi.Kinds), gatewayapi.AddressKind))
	if err != nil {
		return nil, err
	}
	s.writer = &writer{config: config, api: s.api, objects: s.objects}
	s.holds = newHolds(translator, s.objects.wakeTranslator.Fire)
	s.watchNetworks(ctx)
	if err := s.watchKinds(ctx); err != nil {
		return nil, err
	}
	if err := kube.WaitForSync(ctx, s.vpcs, s.subnets); err != nil {
		return nil, err
	}
	s.networksChanged.Fire()
	return s, nil
}

func newSource(config Config, translator *gatewayapi.Translator, kinds []gatewayapi.Kind) (*Source, error) {
	// Paths are absolute and bodies raw, so any group's client would do.
	api, err := config.Kube.Group(corev1.SchemeGroupVersion)
	if err != nil {
		return nil, err
	}
	return &Source{
		config: config, api: api, translator: translator, kinds: kinds, objects: newObjectCache(), networksChanged: kube.NewTrigger(),
		fetched: map[problem.Ref]bool{},
	}, nil
}

func (s *Source) watchNetworks(ctx context.Context) {
	s.vpcs = s.config.Kube.Informers.Vpcs(ctx)
	s.subnets = s.config.Kube.Informers.Subnets(ctx)
	s.vpcs.OnChange(onSpecChange[*kubeovnv1.Vpc](s.noteNetworkChange))
	s.subnets.OnChange(onSpecChange[*kubeovnv1.Subnet](s.noteNetworkChange))
}

// SetRanges replaces the ranges of the Config. It may be called at any time.
func (s *Source) SetRanges(ranges network.Config) {
	s.ranges.Store(&ranges)
	s.noteNetworkChange()
}

func (s *Source) noteNetworkChange() {
	s.networksChanged.Fire()
	s.objects.wakeTranslator.Fire()
}

// onSpecChange passes over status updates, of which every new pod causes one.
func onSpecChange[P kube.Object](changed func()) func(before, after P) {
	return func(before, after P) {
		createdOrDeleted := reflect.ValueOf(before).IsNil() || reflect.ValueOf(after).IsNil()
		if createdOrDeleted || !objectmeta.SameSpec(before, after) {
			changed()
		}
	}
}

// Changed fires when Translate may have something new.
func (s *Source) Changed() <-chan struct{} { return s.objects.wakeTranslator }

// Translate returns the Result for all that has been seen so far.
func (s *Source) Translate() *gatewayapi.Result {
	select {
	case <-s.networksChanged:
		input := network.Input{Vpcs: s.vpcs.List(), Subnets: s.subnets.List(), Previous: s.networks}
		// The leader reports these objects' problems.
		s.networks, _ = network.Resolve(*cmp.Or(s.ranges.Load(), &s.config.Network), input)
		s.translator.SetNetworks(s.networks)
	default:
	}
	s.holds.apply(s.objects.takeChanged())
	return s.translator.Translate()
}

// Report says what this node now serves, for the statuses. It does not block.
func (s *Source) Report(result *gatewayapi.Result, bindErrors map[string]error) {
	s.writer.served.Store(&served{result, bindErrors})
	s.objects.wakeWriter.Fire()
}
