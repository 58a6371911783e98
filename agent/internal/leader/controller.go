package leader

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/weftnet/weft/agent/internal/leader/ipam"
	"github.com/weftnet/weft/agent/internal/leader/networks"
	"github.com/weftnet/weft/internal/controlplane"
	"github.com/weftnet/weft/internal/memo"
	"github.com/weftnet/weft/internal/network"
	"github.com/weftnet/weft/internal/problem"
	"github.com/weftnet/weft/ovn"
	"github.com/weftnet/weft/ovn/southbound"
	"github.com/weftnet/weft/services/ovnlb"
)

// database is what a pass needs of an ovn.Applier.
type database interface {
	controlplane.Rows
	ForeignSets(context.Context) (*network.Sets, error)
	Commit(context.Context) (ovn.Result, error)
	PinTunnelKeys(ctx context.Context, southbound string) error
}

// controller is the control loop of one term.
type controller struct {
	cfg       Config
	term      *controlplane.Term
	metrics   *metrics
	database  database
	networks  *networks.Resolver
	addresses *ipam.Manager
	// commits and pins pace the retries of the northbound transaction and of PinTunnelKeys.
	commits, pins backoff
}

// newController returns once it has all of its inputs, so that its first pass deletes nothing that is wanted.
func newController(
	ctx context.Context, cfg Config, ranges network.Config, loop *controlplane.Loop, db database, m *metrics,
) (*controller, error) {
	loop.CountRefusals(m.writesRefused.Inc)
	term, err := controlplane.StartTerm(ctx, loop, db)
	if err != nil {
		return nil, err
	}
	c := &controller{cfg: cfg, term: term, metrics: m, database: db}
	c.networks, err = networks.Start(ctx, term, ranges)
	if err != nil {
		return nil, err
	}
	c.addresses, err = ipam.Start(ctx, term, cfg.chassisRemover())
	if err != nil {
		return nil, err
	}
	c.networks.Report(c.addresses.Held)
	builtin := []controlplane.Feature{addPorts, addNetworkPolicies, ovnlb.Feature(cfg.Services)}
	for _, add := range slices.Concat(builtin, cfg.Features) {
		if err := add(ctx, term); err != nil {
			return nil, err
		}
	}
	memo.Each(term.Graph, controlplane.StageReport, term.Conflicts, func(_ *memo.Reader, _ problem.Ref, conflicts problem.List) {
		cfg.Log.Warn("rows were left out", "problem", conflicts[0])
	})
	return c, nil
}

func (cfg Config) chassisRemover() ipam.RemoveChassis {
	if cfg.Southbound == "" {
		return nil
	}
	return func(ctx context.Context, node string) error {
		return southbound.RemoveChassis(ctx, cfg.Southbound, cfg.Certificates, node)
	}
}

func (c *controller) run(ctx context.Context) {
	for {
		started, lastError := time.Now(), c.cfg.State.Status().Error
		c.pass(ctx)
		if ctx.Err() != nil {
			return
		}
		c.metrics.passSeconds.Observe(time.Since(started).Seconds())
		c.metrics.waiting.Set(float64(c.addresses.Waiting()))
		var status Status
		if err := cmp.Or(c.commits.err, c.pins.err); err != nil {
			status.Error = err.Error()
		}
		if status.Error != "" && status.Error != lastError {
			c.cfg.Log.Warn("pass failed and will be retried", "error", status.Error)
		}
		c.cfg.State.setTerm(status)
		select {
		case <-ctx.Done():
			return
		case <-c.term.Woken():
		}
	}
}

// pass brings everything up to date, with one northbound transaction. While OVN cannot be reached,
// passes go on without it, and try it again after a growing pause.
func (c *controller) pass(ctx context.Context) {
	var err error
	tryOVN := c.commits.due()
	if tryOVN {
		err = c.readForeignSets(ctx)
	}
	c.term.Receive()
	c.term.Settle(controlplane.StageResolve, controlplane.StageTranslate)
	if tryOVN {
		if err == nil {
			err = c.commit(ctx)
		}
		c.note(&c.commits, err)
	}
	c.term.CommitError.Set(c.commits.err)
	c.term.Settle(controlplane.StageReport, controlplane.StageReport)

	if c.commits.err == nil && c.cfg.Southbound != "" && c.pins.due() {
		c.note(&c.pins, c.database.PinTunnelKeys(ctx, c.cfg.Southbound))
	}
}

func (c *controller) readForeignSets(ctx context.Context) error {
	sets, err := c.database.ForeignSets(ctx)
	if err == nil {
		c.networks.ForeignSets.Set(sets)
	}
	return err
}

func (c *controller) commit(ctx context.Context) error {
	result, err := c.database.Commit(ctx)
	if err != nil {
		return err
	}
	c.term.Conflicts.Replace(result.Problems.ByObject())
	if result.Operations > 0 {
		c.metrics.transactions.Inc()
		c.cfg.Log.Debug("northbound database changed", "operations", result.Operations)
	}
	return nil
}

// backoff is the outcome of a step that is retried.
type backoff struct {
	err   error
	pause time.Duration
	until time.Time
}

func (b *backoff) due() bool { return !time.Now().Before(b.until) }

// note records a step's outcome, and after a failure asks for the pass that will retry it.
func (c *controller) note(b *backoff, err error) {
	if err == nil {
		*b = backoff{}
		return
	}
	c.metrics.passErrors.Inc()
	pause := min(max(2*b.pause, controlplane.FirstRetry), controlplane.LongestRetry)
	*b = backoff{err: err, pause: pause, until: time.Now().Add(pause)}
	time.AfterFunc(pause, c.term.Wake)
}
