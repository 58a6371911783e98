package kube

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// memoryLease is a Lease that starts out released.
type memoryLease struct {
	mu      sync.Mutex
	record  resourcelock.LeaderElectionRecord
	version int
}

// candidate is one lock on a memoryLease, and the terms that are led with it.
type candidate struct {
	resourcelock.Interface
	lease           *memoryLease
	identity        string
	version         int // of the lease, as last read
	cutOff, leading atomic.Bool
}

func (c *candidate) Identity() string   { return c.identity }
func (c *candidate) Describe() string   { return "test/lease" }
func (c *candidate) RecordEvent(string) {}

func (c *candidate) Get(context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	c.lease.mu.Lock()
	defer c.lease.mu.Unlock()
	c.version = c.lease.version
	record := c.lease.record
	raw, err := json.Marshal(record)
	return &record, raw, err
}

func (c *candidate) Update(_ context.Context, record resourcelock.LeaderElectionRecord) error {
	c.lease.mu.Lock()
	defer c.lease.mu.Unlock()
	if c.cutOff.Load() || c.version != c.lease.version {
		return errors.New("refused")
	}
	c.lease.record = record
	c.lease.version++
	c.version++
	return nil
}

// campaign starts a candidate that takes windDown to stop leading.
func (l *memoryLease) campaign(ctx context.Context, t *testing.T, identity string, windDown time.Duration) *candidate {
	c := &candidate{lease: l, identity: identity}
	lead := func(term context.Context) error {
		c.leading.Store(true)
		defer c.leading.Store(false)
		<-term.Done()
		time.Sleep(windDown)
		return nil
	}
	go func() {
		if err := (Election{Lock: c, Lead: lead}).Campaign(ctx); err != nil {
			t.Error(err)
		}
	}()
	synctest.Wait()
	return c
}

func TestTheLeaseIsReleasedOnceLeadHasReturned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const windDown = 2 * LeaseDuration
		var lease memoryLease
		ctx, stop := context.WithCancel(t.Context())
		first := lease.campaign(ctx, t, "a", windDown)
		second := lease.campaign(t.Context(), t, "b", 0)

		stop()
		time.Sleep(windDown - time.Second)
		if !first.leading.Load() || second.leading.Load() {
			t.Error("the Lease moved while its holder was still winding down")
		}
		time.Sleep(LeaseDuration / 2)
		if !second.leading.Load() {
			t.Error("the successor has to wait for the Lease to expire")
		}
	})
}

func TestATermEndsBeforeAnUnrenewedLeaseExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lease memoryLease
		first := lease.campaign(t.Context(), t, "a", 0)
		second := lease.campaign(t.Context(), t, "b", 0)

		first.cutOff.Store(true)
		time.Sleep(LeaseDuration - time.Second)
		if first.leading.Load() || second.leading.Load() {
			t.Error("someone leads just before the Lease expires")
		}
		time.Sleep(LeaseDuration)
		if !second.leading.Load() {
			t.Error("no one has taken the expired Lease")
		}
	})
}

func TestCampaignReturnsTheErrorOfLead(t *testing.T) {
	var lease memoryLease
	failure := errors.New("cannot start")
	err := Election{Lock: &candidate{lease: &lease, identity: "a"}, Lead: func(context.Context) error { return failure }}.Campaign(t.Context())
	if !errors.Is(err, failure) || lease.record.HolderIdentity != "" {
		t.Errorf("Campaign returned %v, and the Lease is held by %q", err, lease.record.HolderIdentity)
	}
}
