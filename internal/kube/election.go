package kube

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// LeaseDuration is how long the other candidates wait for a leader that has stopped renewing its Lease.
const LeaseDuration = 15 * time.Second

const (
	leaseRenewDeadline = 10 * time.Second
	leaseRetryPeriod   = 2 * time.Second
	// identitySeparator cannot occur in a node's name.
	identitySeparator = "_"
)

// LeaseLock returns a candidate's lock on a Lease. Its identity is the node's name
// with a random suffix, since two pods share a node during a rolling update.
func (c *Client) LeaseLock(namespace, name, nodeName string) resourcelock.Interface {
	return &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: namespace, Name: name},
		Client:     c.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: nodeName + identitySeparator + rand.Text()},
	}
}

// NodeOfIdentity returns the node's name in the identity of a LeaseLock.
func NodeOfIdentity(identity string) string {
	nodeName, _, _ := strings.Cut(identity, identitySeparator)
	return nodeName
}

// Election is one candidate's part in a leader election.
type Election struct {
	Lock resourcelock.Interface
	// Lead is called once the Lease is won. Its context ends when the Lease is lost, or when Campaign's does.
	Lead func(context.Context) error
	// OnNewLeader, if set, is told the identity of each leader, this candidate included.
	OnNewLeader func(identity string)
}

// Campaign waits to be elected, leads for one term, and returns Lead's error. It returns nil if ctx ends first.
// The Lease is released only after Lead has returned, so a successor can start at once and never overlaps with it.
func (e Election) Campaign(ctx context.Context) error {
	elected := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock:            e.Lock,
		Name:            e.Lock.Describe(),
		ReleaseOnCancel: true,
		LeaseDuration:   LeaseDuration,
		RenewDeadline:   leaseRenewDeadline,
		RetryPeriod:     leaseRetryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(leading context.Context) { elected <- leading },
			OnStoppedLeading: func() {},
			OnNewLeader:      e.OnNewLeader,
		},
	})
	if err != nil {
		return fmt.Errorf("set up the election for Lease %s: %w", e.Lock.Describe(), err)
	}

	electing, resign := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	running.Go(func() { elector.Run(electing) })
	defer running.Wait()
	defer resign()

	select {
	case <-ctx.Done():
		return nil
	case leading := <-elected:
		term, end := context.WithCancel(leading)
		defer end()
		stop := context.AfterFunc(ctx, end)
		defer stop()
		return e.Lead(term)
	}
}
