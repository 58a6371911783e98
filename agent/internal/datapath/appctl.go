package datapath

import (
	"context"

	"github.com/weftnet/weft/ovn/appctl"
)

// appctl runs a command in ovs-vswitchd.
func (d *Datapath) appctl(ctx context.Context, command string, args ...string) (string, error) {
	return appctl.Run(ctx, d.cfg.OVSRunDir, "ovs-vswitchd", command, args...)
}
