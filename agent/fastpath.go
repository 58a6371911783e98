package agent

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/weftnet/weft/agent/internal/datapath"
	"github.com/weftnet/weft/internal/agentapi"
)

// startFastPathReports serves the state of the flow cache, which the datapath runs.
func startFastPathReports(_ context.Context, n *node) error {
	d := n.datapath
	report := func(*http.Request) (agentapi.FastPath, error) {
		status, err := d.FastPath()
		if err == nil {
			status.Ports, err = d.FastPathPorts()
		}
		return status, err
	}
	agentapi.Handle(n.api, "GET /v1/fastpath", report)
	agentapi.Handle(n.api, "PUT /v1/fastpath", func(r *http.Request) (agentapi.FastPath, error) {
		want, err := agentapi.Decode[agentapi.FastPathSwitch](r)
		if err == nil {
			err = d.SetFastPath(want.On)
		}
		if errors.Is(err, datapath.ErrUnavailable) {
			err = agentapi.Errorf(http.StatusConflict, "%v", err)
		}
		if err != nil {
			return agentapi.FastPath{}, err
		}
		return report(r)
	})
	n.metrics.MustRegister(d.Metrics())
	n.checks.Advise("fast path", func() error {
		status, err := d.FastPath()
		if err == nil && len(status.Warnings) > 0 {
			err = errors.New(strings.Join(status.Warnings, "; "))
		}
		return err
	})
	return nil
}
