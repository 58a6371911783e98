package leader

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/ovn"
	"github.com/weftnet/weft/services/ovnlb"
)

// controller is the control loop of one term.
type controller struct {
	cfg       Config
	term      *controlplane.Term
	metrics   *metrics
	applier   *ovn.Applier
	networks  *networks
	addresses *addresses
	features  []controlplane.Feature
}

func newController(ctx context.Context, cfg Config, l *lease, m *metrics) (*controller, error) {
	client, err := l.fencedClient()
	if err != nil {
		return nil, err
	}
	term, err := controlplane.StartTerm(ctx, client, cfg.NodeName, cfg.Log)
	if err != nil {
		return nil, err
	}
	c := &controller{cfg: cfg, term: term, metrics: m, networks: &networks{term: term, config: cfg.Network}}
	chassis := &chassisCleaner{term: term, southbound: cfg.Southbound, certificates: cfg.Certificates}
	c.addresses, err = startAddresses(ctx, term, chassis)
	if err != nil {
		return nil, err
	}
	builtin := []controlplane.StartFeature{startPorts, ovnlb.Feature(cfg.Services), startPolicies, startNamespaces}
	for _, start := range slices.Concat(builtin, cfg.Features) {
		feature, err := start(ctx, term)
		if err != nil {
			return nil, err
		}
		c.features = append(c.features, feature)
	}
	c.applier = ovn.NewApplier(ovn.ApplierConfig{
		Address: cfg.Northbound, Certificates: cfg.Certificates, Writer: l.Identity(), MayWrite: l.confirm, Changed: term.Wake,
	})
	return c, nil
}

func (c *controller) run(ctx context.Context) {
	defer c.applier.Close()
	delay, lastError := controlplane.FirstRetry, ""
	for {
		started, records := time.Now(), c.addresses.store.version
		err := c.pass(ctx)
		if ctx.Err() != nil {
			return
		}
		c.metrics.passSeconds.Observe(time.Since(started).Seconds())
		var retry <-chan time.Time
		if err == nil {
			delay, lastError = controlplane.FirstRetry, ""
		} else {
			c.metrics.passErrors.Inc()
			if err.Error() != lastError {
				c.cfg.Log.Warn("pass failed and will be retried", "error", err)
			}
			// Thousands of new pods outlast a pass, and the rest should not wait while records are being stored.
			if c.addresses.store.version != records {
				delay = controlplane.FirstRetry
			}
			retry, delay, lastError = time.After(delay), min(2*delay, controlplane.LongestRetry), err.Error()
		}
		c.cfg.State.setTerm(Status{Error: lastError})
		// A failure can itself wake the loop, by closing the connection, so it always costs a pause.
		wake := c.term.Woken()
		if err != nil {
			wake = nil
		}
		select {
		case <-ctx.Done():
			return
		case <-wake:
		case <-retry:
		}
	}
}

// pass brings everything up to date, with one northbound transaction.
func (c *controller) pass(ctx context.Context) error {
	sets, applyErr := c.applier.ForeignSets(ctx)
	c.networks.resolve(sets)
	pass := &controlplane.Pass{Model: c.networks.model, Addresses: c.addresses}

	var claims []controlplane.Claim
	for _, f := range c.features {
		claims = append(claims, f.Claims(pass)...)
	}
	storeErr := c.addresses.reconcile(ctx, pass.Model, claims)
	c.metrics.waiting.Set(float64(len(c.addresses.refused)))

	units := slices.Clone(c.networks.units)
	for _, f := range c.features {
		units = append(units, f.Translate(pass)...)
	}
	if applyErr == nil {
		var result ovn.Result
		result, applyErr = c.applier.Apply(ctx, units)
		pass.Conflicts = result.Problems
		if result.Operations > 0 {
			c.metrics.transactions.Inc()
			c.cfg.Log.Debug("northbound database changed", "operations", result.Operations)
		}
	}

	c.addresses.report()
	c.networks.report(pass, c.addresses.book, applyErr)
	for _, f := range c.features {
		f.Report(pass, applyErr)
	}
	if applyErr != nil || c.cfg.Southbound == "" {
		return errors.Join(storeErr, applyErr)
	}
	return errors.Join(storeErr, c.applier.PinTunnelKeys(ctx, c.cfg.Southbound))
}
