package agent

import (
	"errors"
	"net/http"
	"strings"

	"github.com/weftnet/weft/agent/internal/datapath"
	"github.com/weftnet/weft/agent/internal/supervisor"
	"github.com/weftnet/weft/internal/agentapi"
)

// serveFastPath serves the state of the flow cache, which the datapath runs.
func serveFastPath(sup *supervisor.Supervisor, d *datapath.Datapath) {
	report := func(*http.Request) (agentapi.FastPath, error) {
		status, err := d.FastPath()
		if err == nil {
			status.Ports, err = d.FastPathPorts()
		}
		return status, err
	}
	agentapi.Handle(sup.API, "GET /v1/fastpath", report)
	agentapi.Handle(sup.API, "PUT /v1/fastpath", func(r *http.Request) (agentapi.FastPath, error) {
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
	sup.Metrics.MustRegister(d.Metrics(), d.BandwidthMetrics())
	sup.Checks.Advise("fast path", func() error {
		status, err := d.FastPath()
		if err == nil && len(status.Warnings) > 0 {
			err = errors.New(strings.Join(status.Warnings, "; "))
		}
		return err
	})
}
