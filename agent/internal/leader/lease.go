package leader

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
)

// writeWindow is how long after a renewal began the leader may still write.
// The margin covers a request in flight.
const writeWindow = kube.LeaseDuration - 3*time.Second

var errLeaseExpired = errors.New("the leader's lease may have expired")

// lease is the election's lock, and knows until when it is surely ours. The
// election alone notices too late: a leader that was frozen goes on trying to
// renew for ten seconds after it wakes.
type lease struct {
	resourcelock.Interface
	client    *kube.Client
	namespace string
	expiry    atomic.Pointer[time.Time]
}

func newLease(cfg Config) *lease {
	lock := cfg.Kube.LeaseLock(cfg.Namespace, controlplane.LeaseName, cfg.NodeName)
	return &lease{Interface: lock, client: cfg.Kube, namespace: cfg.Namespace}
}

func (l *lease) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.renew(ctx, record, l.Interface.Create)
}

func (l *lease) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.renew(ctx, record, l.Interface.Update)
}

type leaseWriter func(context.Context, resourcelock.LeaderElectionRecord) error

func (l *lease) renew(ctx context.Context, record resourcelock.LeaderElectionRecord, write leaseWriter) error {
	if record.HolderIdentity != l.Identity() {
		l.expiry.Store(nil)
		return write(ctx, record)
	}
	expiry := time.Now().Add(writeWindow)
	if err := write(ctx, record); err != nil {
		return err
	}
	l.expiry.Store(&expiry)
	return nil
}

func (l *lease) held() bool {
	expiry := l.expiry.Load()
	return expiry != nil && time.Now().Before(*expiry)
}

// confirm asks the API server whether the lease is still ours.
func (l *lease) confirm(ctx context.Context) error {
	current, err := l.client.CoordinationV1().Leases(l.namespace).Get(ctx, controlplane.LeaseName, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("read the lease: %w", err)
	}
	if holder := current.Spec.HolderIdentity; holder == nil || *holder != l.Identity() {
		return errors.New("another agent holds the lease")
	}
	return nil
}

// fencedClient returns a client that can change objects only while the lease is held.
func (l *lease) fencedClient() (*kube.Client, error) {
	return l.client.WithTransport(func(next http.RoundTripper) http.RoundTripper { return fence{l, next} })
}

type fence struct {
	lease *lease
	next  http.RoundTripper
}

func (f fence) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method == http.MethodGet || f.lease.held() {
		return f.next.RoundTrip(req)
	}
	if req.Body != nil {
		req.Body.Close()
	}
	return nil, errLeaseExpired
}
