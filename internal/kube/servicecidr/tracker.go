package servicecidr

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	networkingv1 "k8s.io/api/networking/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/internal/kube"
	"github.com/weftnet/weft/internal/network"
)

// Tracker follows the cluster's Service ranges.
type Tracker struct {
	flags   network.Config
	subnets *kube.Cache[*kubeovnv1.Subnet]

	// Start sets these.
	listed  []*networkingv1.ServiceCIDR
	watched *kube.Cache[*networkingv1.ServiceCIDR]

	mu      sync.Mutex
	current network.Config
	// outdated is closed when current changes.
	outdated chan struct{}
}

// NewTracker returns a Tracker that gives the flags' ranges until it is started.
func NewTracker(flags network.Config, subnets *kube.Cache[*kubeovnv1.Subnet]) *Tracker {
	return &Tracker{flags: flags, subnets: subnets, current: flags, outdated: make(chan struct{})}
}

// Start waits for the API server and adopts its ranges. If the cluster has
// ServiceCIDR objects, it reports so, and then calls wake whenever Sync has something to do, until ctx ends.
func (t *Tracker) Start(ctx context.Context, client *kube.Client, log *slog.Logger, wake func()) (served bool, err error) {
	t.listed, err = List(ctx, client, log)
	if err != nil || len(t.listed) == 0 {
		return false, err
	}
	if err := kube.WaitForSync(ctx, t.subnets); err != nil {
		return false, err
	}
	_ = t.adopt(t.listed) // Sync reports the clashes.
	if ranges := t.Current().ServiceCIDR; !slices.Equal(ranges, t.flags.ServiceCIDR) {
		log.Info("using the cluster's ServiceCIDR objects in place of --service-cidr", "ranges", network.Join(ranges))
	}
	t.watched = kube.Watch[networkingv1.ServiceCIDR](ctx, client.NetworkingV1().RESTClient(), "servicecidrs", kube.Filter{})
	t.watched.Notify(wake)
	return true, nil
}

// Sync adopts the latest ranges, and names those that clash with pods' or nodes' addresses.
func (t *Tracker) Sync(context.Context) error {
	if t.watched.HasSynced() {
		return t.adopt(t.watched.List())
	}
	return t.adopt(t.listed)
}

func (t *Tracker) adopt(objects []*networkingv1.ServiceCIDR) error {
	adopted, clashes := Adopt(t.flags, objects, t.subnets.List())
	t.mu.Lock()
	defer t.mu.Unlock()
	if !slices.Equal(adopted.ServiceCIDR, t.current.ServiceCIDR) {
		close(t.outdated)
		t.current, t.outdated = adopted, make(chan struct{})
	}
	return clashes
}

// Current returns the flags' ranges with the latest Service ranges. It may be called at any time.
func (t *Tracker) Current() network.Config {
	ranges, _ := t.Snapshot()
	return ranges
}

// Snapshot is Current with a channel that is closed when the ranges change.
func (t *Tracker) Snapshot() (_ network.Config, outdated <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.current, t.outdated
}

// Apply calls use with the ranges before it returns, and again after each change until ctx ends.
func (t *Tracker) Apply(ctx context.Context, use func(network.Config)) {
	ranges, outdated := t.Snapshot()
	use(ranges)
	go func() {
		select {
		case <-ctx.Done():
		case <-outdated:
			t.Apply(ctx, use)
		}
	}()
}

// Follow returns a Tracker that has started, and that syncs by itself until ctx ends. The agents report the clashes.
func Follow(ctx context.Context, client *kube.Client, flags network.Config, log *slog.Logger) (*Tracker, error) {
	t, wake := NewTracker(flags, client.Informers.Subnets(ctx)), kube.NewTrigger()
	served, err := t.Start(ctx, client, log, wake.Fire)
	go func() {
		for served {
			select {
			case <-ctx.Done():
				return
			case <-wake:
			case <-time.After(clashRetry):
			}
			_ = t.Sync(ctx)
		}
	}()
	return t, err
}

// clashRetry is how soon a range is adopted once the Subnet that it overlapped has gone.
const clashRetry = 10 * time.Second
