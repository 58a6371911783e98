package agent

import (
	"context"
	"net/http"
	"time"

	"github.com/vishvananda/netns"

	"github.com/weftnet/weft/agent/internal/debug/doctor"
	"github.com/weftnet/weft/internal/agentapi"
	"github.com/weftnet/weft/ovn/survey"
)

const (
	ovnRunDir = "/run/ovn"

	minDoctorTimeout, maxDoctorTimeout = time.Second, 5 * time.Minute
)

// startDoctor comes before anything that can wait, so that "weft doctor" can say why it does.
func startDoctor(_ context.Context, n *node) error {
	config := doctor.Config{
		Node: n.config.NodeName, Netns: netns.None(), AgentSocket: agentapi.DefaultSocket, ProxySocket: agentapi.DefaultProxySocket,
		OVSRunDir: ovsRunDir, OVNRunDir: ovnRunDir, PinDir: pinDir,
		Southbound: survey.Database{Address: n.config.Southbound, Certificates: n.config.OVNCertificates},
	}
	if n.config.Lead {
		config.Northbound = survey.Database{Address: n.config.Northbound, Certificates: n.config.OVNCertificates}
	}
	agentapi.Handle(n.api, "POST "+agentapi.DoctorPath, func(r *http.Request) (none agentapi.Diagnosis, _ error) {
		request, err := agentapi.Decode[agentapi.DoctorRequest](r)
		if err != nil {
			return none, err
		}
		if request.Timeout < minDoctorTimeout || request.Timeout > maxDoctorTimeout {
			return none, agentapi.Errorf(http.StatusBadRequest, "--timeout: %s is out of range; use %s to %s", request.Timeout, minDoctorTimeout, maxDoctorTimeout)
		}
		return doctor.Examine(r.Context(), config, request.Timeout), nil
	})
	return nil
}
