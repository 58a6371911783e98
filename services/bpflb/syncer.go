package bpflb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/bpf/servicemap"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/linux/firewall"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/services/service"
)

const (
	// Stale entries of earlier agents are removed once every Service has been written, or after
	// sweepDelay at the latest, since those entries may be what fills the map.
	sweepDelay = 30 * time.Second
	// failuresShown keeps a status short when a map is full.
	failuresShown = 3
	// A Service that has cost more than largeService entries in vain twice is tried again only after largeRetry.
	largeService = 1000
	largeRetry   = 10 * time.Second
)

// Syncer feeds a node's maps one Service at a time. It is not safe for concurrent use.
type Syncer struct {
	watcher  *Watcher
	maps     servicemap.Programmer
	changes  *changes
	health   *healthChecks
	turns    *turns
	nextTurn *time.Timer
	// failed has the Services whose last write failed.
	failed map[types.NamespacedName]failure
	// written has each Service that Sync has tried to write, resolved under model.
	written map[types.NamespacedName]written
	// firewallPorts has only the Services that need any.
	firewallPorts map[types.NamespacedName][]firewall.Port
	model         *network.Model
	started       time.Time
	swept         bool

	services, failing prometheus.Gauge
	seconds           prometheus.Histogram
}

type failure struct {
	err   error
	retry time.Time
}

type written struct {
	dependencies    service.Dependencies
	healthCheckPort uint16
	// object is the last version whose addresses the maps were held to.
	object *corev1.Service
}

// NewSyncer returns a Syncer whose first Sync covers every Service.
func NewSyncer(w *Watcher, programmer servicemap.Programmer, serve ServeFunc, metrics prometheus.Registerer) *Syncer {
	s := &Syncer{
		watcher:       w,
		maps:          programmer,
		changes:       w.follow(),
		health:        newHealthChecks(serve),
		failed:        map[types.NamespacedName]failure{},
		written:       map[types.NamespacedName]written{},
		started:       time.Now(),
		firewallPorts: map[types.NamespacedName][]firewall.Port{},
		services:      prometheus.NewGauge(prometheus.GaugeOpts{Name: "weft_services", Help: "Services that this node follows."}),
		failing: prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "weft_services_failing", Help: "Services whose latest change is not in this node's maps. The agent retries them.",
		}),
		seconds: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    "weft_service_sync_seconds",
			Help:    "Time to work out one Service and write it, with its waits for a turn.",
			Buckets: prometheus.ExponentialBuckets(1e-4, 4, 8),
		}),
	}
	s.turns, s.nextTurn = newTurns(s.writeAndNote, time.Now), time.AfterFunc(turnInterval, s.changes.wake.Fire)
	metrics.MustRegister(s.services, s.failing, s.seconds)
	return s
}

// Wake fires when Sync should be called.
func (s *Syncer) Wake() <-chan struct{} { return s.changes.wake }

// Sync writes the Services that have changed or failed, as far as their namespaces' turns allow. The first writes them all.
// The health checks that it opens last until ctx ends.
func (s *Syncer) Sync(ctx context.Context) error {
	// Otherwise the handlers' first round would have every Service written a second time.
	if err := kube.WaitForSync(ctx, s.changes.handlers); err != nil {
		return err
	}
	paced := s.model != nil
	s.followNetworks()
	changed := s.changes.dirty.Take()
	for name := range changed {
		s.turns.add(name)
	}
	s.turns.run(paced)
	for name := range changed {
		if s.turns.isWaiting(name) {
			s.withdraw(name)
		}
	}
	// A Service may need an address that another has just let go of.
	for name, f := range s.failed {
		if !time.Now().Before(f.retry) {
			s.turns.add(name)
		}
	}
	if s.turns.run(paced) {
		s.nextTurn.Reset(turnInterval)
	}
	var failures []error
	for name, f := range s.failed {
		failures = append(failures, fmt.Errorf("write Service %s: %w", name, f.err))
	}
	s.services.Set(float64(len(s.written)))
	s.failing.Set(float64(len(failures)))
	return errors.Join(summarize(failures), s.sweep(len(failures) == 0), s.health.sync(ctx))
}

func (s *Syncer) writeAndNote(name types.NamespacedName, pause servicemap.Pause) {
	last, again := s.failed[name]
	if again {
		s.failed[name] = failure{last.err, time.Now().Add(largeRetry)} // No retry is queued behind this one.
	}
	cost := 0
	f := failure{err: s.write(name, func(entries int) {
		cost += entries
		pause(entries)
	})}
	if again && cost > largeService {
		f.retry = time.Now().Add(largeRetry)
	}
	s.failed[name] = f
	if f.err == nil {
		delete(s.failed, name)
	}
}

// withdraw gives up, ahead of a Service's turn, the addresses that it no longer has, since another tenant may get them.
// Removing entries costs no more than the turns in which they were written.
func (s *Syncer) withdraw(name types.NamespacedName) {
	object, exists := s.watcher.Services.Get(name.Namespace, name.Name)
	last, known := s.written[name]
	if !known || exists && object == last.object {
		return
	}
	last.object = object
	s.written[name] = last
	var keep []servicemap.Frontend
	if exists {
		resolved, _ := s.watcher.resolve(s.model, object)
		keep = resolved.Frontends(s.watcher.node())
	}
	_ = s.maps.Withdraw(name.String(), keep) // Its turn tries again, and reports.
}

// followNetworks marks the Services that the latest networks affect.
func (s *Syncer) followNetworks() {
	before := s.model
	s.model = s.watcher.view.Networks()
	if before == nil || before == s.model {
		return
	}
	outdated := service.Outdated(before, s.model)
	for name, w := range s.written {
		if outdated(w.dependencies) {
			s.changes.dirty.Mark(name)
		}
	}
}

func (s *Syncer) write(name types.NamespacedName, pause servicemap.Pause) error {
	object, exists := s.watcher.Services.Get(name.Namespace, name.Name)
	before, known := s.written[name]
	if !exists && !known {
		return nil
	}
	defer prometheus.NewTimer(s.seconds).ObserveDuration()
	if !exists {
		s.health.set(name, before.healthCheckPort, 0, 0)
		delete(s.firewallPorts, name)
		err := s.maps.Upsert(name.String(), nil, pause)
		if err == nil {
			delete(s.written, name)
		}
		return err
	}
	resolved, _ := s.watcher.resolve(s.model, object) // The leader reports the problems.
	node := s.watcher.node()
	frontends := resolved.Frontends(node)
	// The networks may change during a pause.
	s.written[name] = written{resolved.Dependencies(), before.healthCheckPort, object}
	err := s.maps.Upsert(name.String(), frontends, pause)
	port, endpoints := resolved.HealthCheck(node)
	if err != nil {
		endpoints = 0 // A balancer should prefer the nodes that are up to date.
	}
	s.health.set(name, before.healthCheckPort, port, endpoints)
	s.setFirewallPorts(name, frontends, port)
	s.written[name] = written{resolved.Dependencies(), port, s.written[name].object}
	return err
}

func (s *Syncer) sweep(allWritten bool) error {
	if s.swept || !allWritten && time.Since(s.started) < sweepDelay {
		return nil
	}
	if err := s.maps.Sweep(); err != nil {
		return fmt.Errorf("remove the Services that have gone: %w", err)
	}
	s.swept = true
	return nil
}

// summarize gives the same text for the same failures, which are then logged once.
func summarize(failures []error) error {
	slices.SortFunc(failures, func(a, b error) int { return cmp.Compare(a.Error(), b.Error()) })
	if more := len(failures) - failuresShown; more > 0 {
		failures = append(failures[:failuresShown], fmt.Errorf("and %d more", more))
	}
	return errors.Join(failures...)
}
