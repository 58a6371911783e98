package backup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/client-go/util/retry"

	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/kube"
)

// restorer starts the identity under which a restore holds the Lease. Agents show it in place of a node.
const restorer = "weft-restore_"

const renewPeriod = 2 * time.Second

// withLeaderPaused runs write while it holds the leader's Lease. A leader keeps the addresses in memory and would
// undo the writes, whereas the next one starts from what is stored. If this program dies, the Lease runs out.
func (c *Cluster) withLeaderPaused(ctx context.Context, write func(context.Context) error) error {
	lock := &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: c.namespace, Name: controlplane.LeaseName},
		Client:     c.builtin.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: restorer + rand.Text()},
	}
	record := resourcelock.LeaderElectionRecord{
		HolderIdentity:       lock.Identity(),
		LeaseDurationSeconds: int(kube.LeaseDuration.Seconds()),
		AcquireTime:          metav1.Now(),
		RenewTime:            metav1.Now(),
	}
	wasHeld, err := seize(ctx, lock, record)
	if err != nil {
		return fmt.Errorf("take the Lease %s: %w", lock.Describe(), err)
	}
	held, lose := context.WithCancelCause(ctx)
	done, renewing := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(renewing)
		lose(renew(ctx, lock, record, done))
	}()
	if wasHeld {
		// The leader may write until its last renewal has run out.
		select {
		case <-time.After(kube.LeaseDuration):
		case <-held.Done():
		}
	}
	if held.Err() == nil {
		err = write(held)
	}
	err = errors.Join(context.Cause(held), err)
	close(done)
	<-renewing
	releasing, cancel := context.WithTimeout(context.WithoutCancel(ctx), renewPeriod)
	defer cancel()
	record.HolderIdentity = ""
	_ = lock.Update(releasing, record) // Otherwise it runs out, or is already another's.
	return err
}

func seize(ctx context.Context, lock resourcelock.Interface, record resourcelock.LeaderElectionRecord) (wasHeld bool, err error) {
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	err = retry.OnError(retry.DefaultRetry, raced, func() error {
		current, _, err := lock.Get(ctx)
		switch {
		case apierrors.IsNotFound(err):
			return lock.Create(ctx, record)
		case err != nil:
			return err
		case strings.HasPrefix(current.HolderIdentity, restorer) && time.Since(current.RenewTime.Time) < kube.LeaseDuration:
			return errors.New("another restore is running; wait for it to end")
		}
		wasHeld = current.HolderIdentity != ""
		return lock.Update(ctx, record)
	})
	return wasHeld, err
}

// renew keeps the Lease until done. Each update names the version before it, so it fails once another has the Lease.
func renew(ctx context.Context, lock resourcelock.Interface, record resourcelock.LeaderElectionRecord, done <-chan struct{}) error {
	for {
		select {
		case <-done:
			return nil
		case <-time.After(renewPeriod):
		}
		record.RenewTime = metav1.Now()
		renewing, cancel := context.WithTimeout(ctx, kube.LeaseDuration/2)
		err := lock.Update(renewing, record)
		cancel()
		if err != nil {
			return fmt.Errorf("keep the Lease %s: %w", lock.Describe(), err)
		}
	}
}
